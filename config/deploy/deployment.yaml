apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenantplane
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: tenantplane}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tenantplane}
    spec:
      automountServiceAccountToken: false
      # Covers the shutdown delay, and the 30 seconds in which the server then stops.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tenantplane}
      containers:
        - name: apiserver
          image: tenantplane
          args:
            - --bind-address=$(BIND_ADDRESS)
            - --secure-port=$(PORT)
            - --external-hostname=$(EXTERNAL_HOSTNAME)
            - --data-dir=$(DATA_DIR)
            - --pki-dir=$(CONFIG)/pki
            - --discovery-policy=$(CONFIG)/policy
            - --etcd-servers=$(ETCD_SERVERS)
            - --etcd-cafile=$(CONFIG)/etcd/ca.crt
            - --etcd-certfile=$(CONFIG)/etcd/tls.crt
            - --etcd-keyfile=$(CONFIG)/etcd/tls.key
            - --history-database=$(HISTORY_DATABASE)
            - --feature-gates=DiscoveryContextFilter=true
            - --shutdown-delay-duration=10s
          env:
            - {name: BIND_ADDRESS, value: 0.0.0.0}
            - {name: PORT, value: "6443"}
            - {name: CONFIG, value: /etc/tenantplane}
            # Below the mount, because the server must own the directory.
            - {name: DATA_DIR, value: /data/tenantplane}
            - name: ETCD_SERVERS
              valueFrom:
                configMapKeyRef: {name: tenantplane-settings, key: ETCD_SERVERS}
            - name: HISTORY_DATABASE
              valueFrom:
                configMapKeyRef: {name: tenantplane-settings, key: HISTORY_DATABASE}
            # Apart from the URL, which anybody who can list processes can read.
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: tenantplane-history, key: password, optional: true}
            - name: EXTERNAL_HOSTNAME
              valueFrom:
                configMapKeyRef: {name: tenantplane-settings, key: EXTERNAL_HOSTNAME}
          ports:
            - {name: https, containerPort: 6443}
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 2
            failureThreshold: 150
          # The check `current` covers etcd, and is not failed by one member that is slow. A restart would not bring etcd back.
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: "/readyz?exclude=etcd&exclude=etcd-readiness"}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: "/livez?exclude=etcd"}
            timeoutSeconds: 15
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            # The server reads this limit, and refuses large requests as it comes near.
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: pki, mountPath: /etc/tenantplane/pki, readOnly: true}
            - {name: etcd, mountPath: /etc/tenantplane/etcd, readOnly: true}
            - {name: policy, mountPath: /etc/tenantplane/policy, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: pki, secret: {secretName: tenantplane-pki, defaultMode: 0440}}
        - {name: etcd, secret: {secretName: tenantplane-etcd, defaultMode: 0440}}
        - {name: policy, configMap: {name: tenantplane-policy}}
