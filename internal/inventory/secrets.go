package inventory

import (
	"context"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/bootstraptoken"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// LastUsedLabel is where the API server records the day of a legacy token's last use.
const LastUsedLabel = "kubernetes.io/legacy-token-last-used"

// EachLegacyToken visits the Secrets of legacy tokens in one namespace, or in all for "".
// It asks for metadata only, so the tokens never leave the server.
func EachLegacyToken(
	ctx context.Context, client metadata.Interface, namespace string, visit func(*metav1.PartialObjectMetadata),
) error {
	secrets := client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(namespace)
	legacy := metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeServiceAccountToken)}
	_, err := paging.Each(ctx, secrets.List, legacy, visit)
	return err
}

func (inv *Inventory) readSecrets(ctx context.Context) error {
	uids, legacy := sets.New[types.UID](), sets.New[cache.ObjectName]()
	list := withProgress(inv.clients.Core.Secrets(inv.clients.Namespace).List, Secrets, inv.options.Progress)
	_, err := paging.Each(ctx, list, metav1.ListOptions{}, func(secret *corev1.Secret) {
		uids.Insert(secret.UID)
		values := secret.Data
		switch secret.Type {
		case corev1.SecretTypeServiceAccountToken:
			legacy.Insert(cache.MetaObjectToName(secret))
			inv.addLegacyToken(secret)
			// Someone may have added keys of their own.
			values = maps.Clone(values)
			delete(values, corev1.ServiceAccountTokenKey)
			delete(values, corev1.ServiceAccountRootCAKey)
		case corev1.SecretTypeBootstrapToken:
			inv.addBootstrapToken(secret)
		}
		if anchor := issued.AnchorOf(secret); anchor != (issued.Anchor{}) {
			inv.Anchors = append(inv.Anchors, anchor)
		}
		inv.addHolder(ctx, inv.scanner.holderOf(Secrets, secret, values))
	})
	if err == nil {
		index := inv.secretIndex()
		index.uids, index.legacy = uids, legacy
	}
	return err
}

func (inv *Inventory) addLegacyToken(secret *corev1.Secret) {
	name := cache.MetaObjectToName(secret)
	location := name.String()
	// Anyone who may make a Secret can put 256 KiB in the annotation.
	account := secret.Annotations[corev1.ServiceAccountNameKey]
	account = account[:min(len(account), validation.DNS1123SubdomainMaxLength)]
	credential := tokenCredential(jwt.AccountToken{
		KeyID:     jwt.OriginIn(secret.Data[corev1.ServiceAccountTokenKey]).KeyID,
		Legacy:    true,
		Namespace: secret.Namespace,
		Account:   jwt.Object{Name: account},
		Secret:    jwt.Object{Name: secret.Name},
	})
	credential.LastUsed = secret.Labels[LastUsedLabel]
	inv.add(Secrets, location, credential)
	if inv.options.SkipTrustStores {
		return
	}
	credential.Stored = &StoredToken{
		Object:  name,
		Key:     corev1.ServiceAccountTokenKey,
		Changed: bundle.ChangeTime(secret, corev1.ServiceAccountTokenKey),
		Legacy:  true,
	}
	if ca := secret.Data[corev1.ServiceAccountRootCAKey]; len(ca) > 0 {
		inv.TrustStores = append(inv.TrustStores, TrustStore{
			Source:   Secrets,
			Location: location,
			Trusts:   inv.scanner.readBundle(ca),
			Object:   name,
			Key:      corev1.ServiceAccountRootCAKey,
			Changed:  bundle.ChangeTime(secret, corev1.ServiceAccountRootCAKey),
			Legacy:   true,
		})
	}
}

func (inv *Inventory) addBootstrapToken(secret *corev1.Secret) {
	// The ID is taken from the name, since a mistake may have put the whole token in the key token-id.
	user := bootstrapapi.BootstrapUserPrefix + strings.TrimPrefix(secret.Name, bootstrapapi.BootstrapTokenSecretPrefix)
	expiry := bootstraptoken.ExpiryOf(secret)
	inv.add(Secrets, cache.MetaObjectToName(secret).String(), &Credential{
		Kind:     BootstrapToken,
		Identity: user,
		Expires:  Expiry{Time: expiry.Time, Unknown: expiry.State == bootstraptoken.Malformed},
		Revoke:   deleteCommand(secret.Namespace, "secret", secret.Name),
		caller:   auditlog.Caller{Kind: auditlog.BootstrapToken, User: user},
	})
}

func (inv *Inventory) readConfigMaps(ctx context.Context) error {
	list := withProgress(inv.clients.Core.ConfigMaps(inv.clients.Namespace).List, ConfigMaps, inv.options.Progress)
	_, err := paging.Each(ctx, list, metav1.ListOptions{}, func(configMap *corev1.ConfigMap) {
		values := map[string][]byte{}
		maps.Copy(values, configMap.BinaryData)
		for key, value := range configMap.Data {
			values[key] = []byte(value)
		}
		// These two are how the cluster publishes its CAs, and a rotation has a check for each.
		if configMap.Name == bundle.ConfigMapName {
			delete(values, bundle.ConfigMapKey)
		} else if cache.MetaObjectToName(configMap) == clusterinfo.ObjectName() {
			delete(values, clusterinfo.Key)
		}
		inv.addHolder(ctx, inv.scanner.holderOf(ConfigMaps, configMap, values))
	})
	return err
}

// list is a page of a list.
type list interface {
	runtime.Object
	metav1.ListInterface
}

type listFunc[L list] = func(context.Context, metav1.ListOptions) (L, error)

// withProgress has a list function report after each page. progress may be nil.
func withProgress[L list](next listFunc[L], source Source, progress func(Source, int, int)) listFunc[L] {
	done := 0
	return func(ctx context.Context, options metav1.ListOptions) (L, error) {
		page, err := next(ctx, options)
		if err == nil && progress != nil {
			done += meta.LenList(page)
			progress(source, done, done+int(ptr.Deref(page.GetRemainingItemCount(), 0)))
		}
		return page, err
	}
}
