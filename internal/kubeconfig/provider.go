package kubeconfig

import (
	"errors"
	"os"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // auth-provider: oidc, and kubectl's advice for those that are gone
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

// persister stores the tokens that an auth-provider has refreshed, as kubectl
// does. An issuer may accept each refresh token only once.
type persister struct{ path, user string }

// Persist implements rest.AuthProviderConfigPersister. It only logs an error, since returning it would
// fail the request though the new tokens work.
func (p persister) Persist(config map[string]string) error {
	info, err := os.Stat(p.path)
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	}
	if err == nil {
		rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: p.path}
		if clientcmd.PersisterForUser(rules, p.user).Persist(config) != nil {
			err = errors.New("it cannot be read or written") // clientcmd's own error may quote the file.
		}
	}
	if err != nil {
		klog.Background().Error(err, "Cannot store the refreshed tokens, so the next start may need a new login",
			"kubeconfig", p.path)
	}
	return nil
}
