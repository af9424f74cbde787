# What cert-manager's own webhook would refuse, and one cluster's users could be trusted not to write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: cert-manager}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [cert-manager.io, acme.cert-manager.io], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE]}
  variables:
    - name: durations
      expression: >-
        [object.?spec.duration.orValue('1h'), object.?spec.renewBefore.orValue('1h'), object.?spec.solver.waitInsteadOfSelfCheck.orValue('1h')] +
        object.?spec.renewal.windows.orValue([]).map(window, window.?windowDuration.orValue('1h')) +
        object.?spec.acme.solvers.orValue([]).map(solver, solver.?waitInsteadOfSelfCheck.orValue('1h'))
    - name: isTheVendors
      expression: request.userInfo.username.startsWith('system:serviceaccount:cert-manager/')
  validations:
    # The CRDs take any text for a duration. One that cert-manager cannot decode would stop its informer, for every customer.
    - expression: variables.durations.all(text, text.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,9}s)?$') && text != '')
      message: a duration must be such as 2160h or 1h30m
    # The other sorts make cert-manager call an address of the customer's choice, from the vendor's network.
    - expression: >-
        variables.isTheVendors || object.kind in ['Certificate', 'CertificateRequest', 'ClusterIssuer'] ||
        object.kind == 'Issuer' && !has(object.spec.acme) && !has(object.spec.vault) && !has(object.spec.venafi)
      message: an Issuer must be selfSigned or ca, and only cert-manager writes Orders and Challenges
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: cert-manager}
spec: {policyName: cert-manager, validationActions: [Deny]}
