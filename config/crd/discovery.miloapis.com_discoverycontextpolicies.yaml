---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: discoverycontextpolicies.discovery.miloapis.com
spec:
  group: discovery.miloapis.com
  names:
    kind: DiscoveryContextPolicy
    listKind: DiscoveryContextPolicyList
    plural: discoverycontextpolicies
    shortNames:
    - dcp
    singular: discoverycontextpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="RulesMatched")].status
      name: Matched
      type: string
    - jsonPath: .status.conditions[?(@.type=="RulesEffective")].status
      name: Effective
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: DiscoveryContextPolicy says in which contexts resources are discoverable.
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
            description: Spec holds the rules.
            properties:
              projectSelector:
                description: ProjectSelector limits the policy to the projects whose
                  labels it matches.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              rules:
                description: Rules each name some resources and the contexts that
                  show them.
                items:
                  description: Rule shows resources in the contexts that it lists,
                    and hides them in the others.
                  properties:
                    contexts:
                      description: Contexts show the resources. The Platform context
                        shows everything, listed or not.
                      items:
                        description: Type is the kind of context that a request is
                          made in.
                        enum:
                        - Platform
                        - Organization
                        - Project
                        - User
                        type: string
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    group:
                      description: 'Group is an API group: "" for the core group,
                        or "*" for any.'
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be ASCII, with no spaces
                        rule: self.matches('^[!-~]*$')
                    resources:
                      description: Resources are lower-case plural names, or "*" for
                        any. Subresources follow their parent.
                      items:
                        pattern: ^[!-~]+$
                        type: string
                      maxItems: 1000
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    versions:
                      description: Versions limit the rule to some versions of the
                        resources, such as v2. With none, or "*", it holds for all.
                      items:
                        pattern: ^(\*|[a-z]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                      maxItems: 100
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - contexts
                  - resources
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-type: atomic
            required:
            - rules
            type: object
          status:
            description: Status reports rules that have no effect.
            properties:
              conditions:
                description: Conditions are Ready, RulesMatched and RulesEffective.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: ObservedGeneration is the generation that the conditions
                  describe.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
