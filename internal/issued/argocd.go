package issued

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

const (
	// ArgoCDLabel makes Argo CD take a Secret for a cluster.
	ArgoCDLabel = "argocd.argoproj.io/secret-type"
	// ArgoCDNameKey holds what Argo CD calls the cluster.
	ArgoCDNameKey = "name"
	// argoCAAnnotation is for an address other than the target's own. It has a digest of the CA
	// that we last wrote, or "kept" if the CA in place is not the target's.
	// It is in users' clusters, and must never change.
	argoCAAnnotation = "credkeeper.dev/token-ca"
)

// argoConfig is the part of the key "config" that credkeeper reads.
type argoConfig struct {
	BearerToken     string `json:"bearerToken"`
	ProxyURL        string `json:"proxyUrl"`
	TLSClientConfig struct {
		Insecure   bool   `json:"insecure"`
		ServerName string `json:"serverName"`
		CAData     []byte `json:"caData"`
	} `json:"tlsClientConfig"`
}

func readArgoConfig(secret *corev1.Secret) (config argoConfig, err error) {
	if json.Unmarshal(secret.Data["config"], &config) != nil {
		return argoConfig{}, errors.New("its key config is not the JSON that Argo CD reads")
	}
	return config, nil
}

// object is a JSON object whose fields are kept as they are unless they are set.
// Argo CD matches a field's name in any letter case, and so do these methods.
type object map[string]json.RawMessage

// objectIn returns an empty object for anything but a JSON object.
func objectIn(content []byte) object {
	var o object
	if json.Unmarshal(content, &o) != nil || o == nil {
		return object{}
	}
	return o
}

// take removes fields, and returns the value of one that was there.
func (o object) take(names ...string) (value json.RawMessage) {
	for _, field := range slices.Sorted(maps.Keys(o)) {
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, field) }) {
			value = o[field]
			delete(o, field)
		}
	}
	return value
}

func set[V string | bool | []byte | object](o object, name string, value V) {
	o.take(name)
	o[name], _ = json.Marshal(value) // None of these types can fail.
}

// putForArgoCD replaces the way of authenticating in one of Argo CD's cluster Secrets, and keeps all else.
func putForArgoCD(secret *corev1.Secret, c Credential) (err error) {
	inPlace, unreadable := readArgoConfig(secret)
	config := object{}
	if unreadable == nil {
		config = objectIn(secret.Data["config"])
	}
	tls := objectIn(config.take("tlsClientConfig"))
	config.take("username", "password", "awsAuthConfig", "execProviderConfig")
	tls.take("certData", "keyData")
	set(config, "bearerToken", c.Token)
	set(tls, "insecure", inPlace.TLSClientConfig.Insecure)

	moved := !sameAddress(string(secret.Data["server"]), c.Server)
	if c.ServerName != "" {
		set(tls, "serverName", c.ServerName)
	} else if moved {
		tls.take("serverName") // It belongs to the former address.
	}
	if c.ProxyURL != "" && inPlace.ProxyURL == "" {
		set(config, "proxyUrl", c.ProxyURL)
	}
	// Argo CD's client refuses a CA together with insecure.
	follow := unreadable != nil || !c.OtherAddress || trustsTarget(secret, string(inPlace.TLSClientConfig.CAData), c.CA)
	written := "kept"
	if follow && !inPlace.TLSClientConfig.Insecure {
		tls.take("caData")
		if c.CA != "" {
			set(tls, "caData", []byte(c.CA))
		}
		written = shortDigest(c.CA)
	}
	delete(secret.Annotations, argoCAAnnotation)
	if c.OtherAddress {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, argoCAAnnotation, written)
	}
	set(config, "tlsClientConfig", tls)

	// The label is added with the first credential only, since `argocd cluster rm` works by removing it.
	if secret.Annotations[AnchorAnnotation] == "" || len(secret.Data["server"]) == 0 {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, ArgoCDLabel, "cluster")
	}
	// Applications may refer to the name, and to the address exactly as it is written.
	if len(secret.Data[ArgoCDNameKey]) == 0 {
		secret.Data[ArgoCDNameKey] = []byte(c.Name)
	}
	if moved {
		secret.Data["server"] = []byte(c.Server)
	}
	secret.Data["config"], err = json.Marshal(config)
	return err
}

func sameAddress(a, b string) bool { return strings.TrimRight(a, "/") == strings.TrimRight(b, "/") }

// trustsTarget reports whether the CA in a Secret is the target's, and not that of an ingress in front of the target.
// It is if we wrote it, or if the target's present CA has all of its certificates.
func trustsTarget(secret *corev1.Secret, inPlace, targetCA string) bool {
	written, recorded := secret.Annotations[argoCAAnnotation]
	if written == shortDigest(inPlace) {
		return true
	}
	trusted, target := bundle.Read(inPlace), bundle.Read(targetCA)
	if trusted == nil || target == nil {
		return false
	}
	// An earlier release left no record, and may have written both CAs of a rotation that has ended since.
	fromEarlierRelease := !recorded && secret.Annotations[AnchorAnnotation] != "" && trusted.Contains(target)
	return fromEarlierRelease || target.Contains(trusted)
}
