apiVersion: v1
kind: Service
metadata:
  name: tenantplane
spec:
  selector: {app.kubernetes.io/name: tenantplane}
  ports:
    - {name: https, port: 443, targetPort: https}
