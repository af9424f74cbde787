# One cert-manager serves every customer. So none may write what would stop it, keep it busy, or borrow its authority.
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
        object.?spec.acme.solvers.orValue([]).map(solver, solver.?waitInsteadOfSelfCheck.orValue('1h'))
    - name: isTrusted
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:cert-manager/') || 'system:masters' in request.userInfo.groups ||
        object.metadata.annotations['tenantplane.io/project'] == 'cert-manager'
    - name: lifetime
      expression: duration(object.?spec.duration.orValue('2160h'))
    - name: renewBefore
      expression: duration(object.?spec.renewBefore.orValue('0s'))
  validations:
    # The CRDs take any text for a duration. One that cert-manager cannot decode would stop its informer, for every customer.
    - expression: variables.durations.all(text, text.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,9}s)?$') && text != '')
      message: a duration must be such as 2160h or 1h30m
    # It panics on a limit below zero, and on a window that never comes.
    - expression: object.?spec.revisionHistoryLimit.orValue(1) > 0 && !object.?spec.renewal.hasValue()
      message: revisionHistoryLimit must be at least 1, and spec.renewal is not offered
    - expression: >-
        variables.isTrusted || variables.lifetime >= duration('1h') &&
        variables.renewBefore + variables.renewBefore <= variables.lifetime && object.?spec.renewBeforePercentage.orValue(0) <= 50
      message: a certificate must last at least an hour, and be renewed no sooner than halfway
    - expression: variables.isTrusted || !object.?spec.isCA.orValue(false) || object.?spec.issuerRef.kind.orValue('') != 'ClusterIssuer'
      message: a ClusterIssuer signs no authority of a customer's
    # The other sorts make cert-manager call an address of the customer's choice, from the vendor's network.
    - expression: >-
        variables.isTrusted || object.kind in ['Certificate', 'CertificateRequest', 'ClusterIssuer'] ||
        object.kind == 'Issuer' && !has(object.spec.acme) && !has(object.spec.vault) && !has(object.spec.venafi)
      message: an Issuer must be selfSigned or ca, and only cert-manager writes Orders and Challenges
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: cert-manager}
spec: {policyName: cert-manager, validationActions: [Deny]}
