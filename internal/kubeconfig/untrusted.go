package kubeconfig

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/decodelimit"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/jwt"
)

const (
	// maxUntrusted bounds a kubeconfig apart from its CA.
	maxUntrusted = 256 << 10
	// MaxUntrustedCA is the room for the CA beside that, since some clusters publish all public roots with their own.
	MaxUntrustedCA = 400 << 10
)

// embeddedCA matches the CA as kubectl writes it, in YAML or JSON.
var embeddedCA = regexp.MustCompile(`certificate-authority-data"?: *"?([A-Za-z0-9+/=]+)`)

// ErrProxy refuses a kubeconfig with a proxy-url, unless the operator has allowed proxies.
var ErrProxy = errors.New("proxy-url would have another address dialled")

const runsCode = "would run with credkeeper's own identity: use a token or a client certificate"

// ErrExec refuses a kubeconfig whose user has a credential plugin.
var ErrExec = errors.New("exec " + runsCode)

// ParseUntrusted reads a kubeconfig that someone other than the operator wrote. It copies a few fields
// of the current context, and opens no file. Its errors name each field that it refuses, and quote no value.
func ParseUntrusted(content []byte, allowProxy bool) (*rest.Config, error) {
	content = files.Text(content)
	if err := checkSize(content); err != nil {
		return nil, err
	}
	file, err := decode("it", content)
	if err != nil {
		return nil, err
	}
	cluster, user, err := currentOf(file)
	if err != nil {
		return nil, err
	}
	config := &rest.Config{BearerToken: strings.TrimSpace(user.Token), TLSClientConfig: rest.TLSClientConfig{
		ServerName: cluster.TLSServerName,
		CAData:     files.Text(cluster.CertificateAuthorityData),
		CertData:   files.Text(user.ClientCertificateData),
		KeyData:    files.Text(user.ClientKeyData),
	}}
	errs := refusedFields(cluster, user)
	if server, err := ParseServer(cluster.Server); err != nil {
		errs = append(errs, fmt.Errorf("its server %w", err))
	} else {
		config.Host = server.String()
	}
	if cluster.ProxyURL != "" {
		proxy, err := parseProxy(cluster.ProxyURL)
		config.Proxy = http.ProxyURL(proxy)
		if !allowProxy {
			err = ErrProxy
		}
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if err := checkCredentials(config); err != nil {
		return nil, err
	}
	return config, nil
}

// checkSize refuses a kubeconfig that is large, or would be once it is decoded.
func checkSize(content []byte) error {
	size := len(content)
	if ca := embeddedCA.FindSubmatch(content); ca != nil {
		size -= min(len(ca[1]), base64.StdEncoding.EncodedLen(MaxUntrustedCA))
	}
	if size > maxUntrusted {
		return fmt.Errorf("it is larger than the limit of %d KiB, beside %d KiB for its CA: keep only one context, "+
			"as `kubectl config view --minify --flatten` does", maxUntrusted>>10, MaxUntrustedCA>>10)
	}
	switch err := decodelimit.YAML(content); {
	case errors.Is(err, decodelimit.ErrTooManyValues):
		return fmt.Errorf("%w: keep only one context, as `kubectl config view --minify --flatten` does", err)
	case errors.Is(err, decodelimit.ErrAlias):
		return fmt.Errorf("%w: write that out, as `kubectl config view --flatten` does", err)
	case err != nil:
		return invalid("it", err)
	}
	return nil
}

func currentOf(file *api.Config) (*api.Cluster, *api.AuthInfo, error) {
	context := file.Contexts[file.CurrentContext]
	if file.CurrentContext == "" && len(file.Contexts) == 1 {
		context = slices.Collect(maps.Values(file.Contexts))[0]
	}
	switch {
	case context == nil:
		return nil, nil, errors.New(
			"it has no current-context, or no context of that name: store a complete kubeconfig")
	case file.Clusters[context.Cluster] == nil:
		return nil, nil, errors.New("its current context names a cluster that it does not have: add that cluster")
	}
	return file.Clusters[context.Cluster], cmp.Or(file.AuthInfos[context.AuthInfo], &api.AuthInfo{}), nil
}

func refusedFields(cluster *api.Cluster, user *api.AuthInfo) (errs []error) {
	const (
		readsFile = "names a file of credkeeper's own: " +
			"embed the content, as `kubectl config view --flatten` does"
		impersonates = "is impersonation: use that user's own credential"
	)
	refuse := func(present bool, field, why string) {
		if present {
			errs = append(errs, fmt.Errorf("%s %s", field, why))
		}
	}
	if user.Exec != nil {
		errs = append(errs, ErrExec)
	}
	refuse(user.AuthProvider != nil, "auth-provider", runsCode)
	refuse(cluster.CertificateAuthority != "", "certificate-authority", readsFile)
	refuse(user.ClientCertificate != "", "client-certificate", readsFile)
	refuse(user.ClientKey != "", "client-key", readsFile)
	refuse(user.TokenFile != "", "tokenFile", "names a file of credkeeper's own: put the token under token")
	refuse(user.Impersonate != "", "as", impersonates)
	refuse(user.ImpersonateUID != "", "as-uid", impersonates)
	refuse(len(user.ImpersonateGroups) > 0, "as-groups", impersonates)
	refuse(len(user.ImpersonateUserExtra) > 0, "as-user-extra", impersonates)
	refuse(cluster.InsecureSkipTLSVerify, "insecure-skip-tls-verify",
		"would send the credential to anyone: use certificate-authority-data")
	return errs
}

// ParseServer takes an https URL, or a host with any port. Its errors complete a sentence about the address.
func ParseServer(address string) (*url.URL, error) {
	address = withScheme(strings.TrimSpace(address))
	server, err := url.Parse(address)
	switch {
	case err == nil && server.Scheme == "http":
		return nil, errors.New("begins with http://, which is not encrypted: use https://")
	case err != nil, server.Scheme != "https", server.Hostname() == "",
		mayHoldUser(address), strings.ContainsAny(address, "?#"):
		return nil, errors.New("is not an address such as https://host:6443, with no user and no query")
	}
	server.Path, server.RawPath = strings.TrimRight(server.Path, "/"), ""
	return server, nil
}

func checkCredentials(config *rest.Config) error {
	if ca := string(config.CAData); ca != "" && !bundle.HoldsCertificate(ca) {
		_, err := bundle.Parse(ca)
		return fmt.Errorf("certificate-authority-data: %w", err)
	}
	if len(config.CertData)+len(config.KeyData) > 0 {
		if _, err := tls.X509KeyPair(config.CertData, config.KeyData); err != nil {
			return errors.New(
				"client-certificate-data and client-key-data are not a PEM certificate and its key: correct them")
		}
	} else if config.BearerToken == "" {
		return errors.New("it has no credential: give its user a token, or client-certificate-data and client-key-data")
	}
	if len(config.BearerToken) > files.MaxToken {
		return fmt.Errorf("its token is larger than the limit of %d KiB: check that it is a token", files.MaxToken>>10)
	}
	return checkToken(config.BearerToken)
}

// Expiry returns when a configuration's token or client certificate expires, whichever is first.
// It returns zero if neither has a known expiry.
func Expiry(config *rest.Config) time.Time {
	_, expiry := Lifetime(config)
	return expiry
}

// Lifetime is Expiry, together with when that credential was issued. The first is zero if the credential does not tell.
func Lifetime(config *rest.Config) (issued, expiry time.Time) {
	expiry = jwt.Expiry(config.BearerToken)
	chain, err := certutil.ParseCertsPEM(config.CertData)
	if err == nil && (expiry.IsZero() || chain[0].NotAfter.Before(expiry)) {
		return chain[0].NotBefore, chain[0].NotAfter
	}
	return jwt.IssuedAt(config.BearerToken), expiry
}

// SameServer reports whether two configurations reach the same server in the same way.
func SameServer(a, b *rest.Config) bool {
	return a.Host == b.Host && a.ServerName == b.ServerName && fmt.Sprint(proxyOf(a)) == fmt.Sprint(proxyOf(b))
}
