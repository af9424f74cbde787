package cli

import clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

// Kubeconfig returns a config with one context, whose cluster and user share its name.
func Kubeconfig(name, namespace string, cluster clientcmdapi.Cluster, user clientcmdapi.AuthInfo) clientcmdapi.Config {
	return clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: &cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: &user},
	}
}
