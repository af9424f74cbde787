---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: projectsuspensions.resourcemanager.miloapis.com
spec:
  group: resourcemanager.miloapis.com
  names:
    kind: ProjectSuspension
    listKind: ProjectSuspensionList
    plural: projectsuspensions
    singular: projectsuspension
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.projectRef.name
      name: Project
      type: string
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ProjectSuspension, at the platform, stops creates and updates
          in a project. Deleting it lifts it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec says which project is suspended, and why. Only its description
              may change. Other fields are kept as given.
            properties:
              description:
                description: Description is free text, which the project's users are
                  not shown.
                type: string
              projectRef:
                description: ProjectRef names the project.
                properties:
                  name:
                    description: Name is the project's name.
                    type: string
                required:
                - name
                type: object
              reason:
                description: Reason is shown to the project's users.
                enum:
                - Fraud
                - Abuse
                - Billing
                - Compliance
                - Administrative
                type: string
              reinstateAuthority:
                default: Operator
                description: ReinstateAuthority says who may have the suspension lifted.
                  The server only records it.
                enum:
                - Operator
                - Consumer
                type: string
              requestedBy:
                description: RequestedBy is the caller, unless it is given.
                type: string
            required:
            - projectRef
            - reason
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: Status says whether the suspension still holds. Other fields
              are kept as given.
            properties:
              phase:
                description: Phase is Active or Lifted. Empty counts as Active.
                enum:
                - Active
                - Lifted
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.projectRef.name
    served: true
    storage: true
    subresources:
      status: {}
