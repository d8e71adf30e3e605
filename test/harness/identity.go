package harness

import (
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Admin returns credentials that may do anything.
func (c *Cluster) Admin(t T) *rest.Config {
	t.Helper()
	return c.User(t, "admin", "system:masters")
}

// User returns a client certificate for name. See Grant for its permissions.
func (c *Cluster) User(t T, name string, groups ...string) *rest.Config {
	t.Helper()
	c.signing.Lock()
	user, err := c.env.AddUser(envtest.User{Name: name, Groups: groups}, nil)
	c.signing.Unlock()
	Check(t, err)
	config := user.Config()
	config.Host, config.CAData = c.URL, c.CA.PEM
	return config
}

// ServiceAccount creates an account, and returns its user name and a token.
func (c *Cluster) ServiceAccount(t T, namespace, name string) (user, token string) {
	t.Helper()
	accounts := c.Client.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	Check(t, err)
	return "system:serviceaccount:" + namespace + ":" + name, c.Token(t, namespace, name)
}

// Token returns a token for an existing service account, good for an hour.
func (c *Cluster) Token(t T, namespace, name string) string {
	t.Helper()
	accounts := c.Client.CoreV1().ServiceAccounts(namespace)
	issued, err := accounts.CreateToken(t.Context(), name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	Check(t, err)
	return issued.Status.Token
}

// WithToken returns credentials that present token.
func (c *Cluster) WithToken(token string) *rest.Config {
	return &rest.Config{Host: c.URL, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: c.CA.PEM}}
}

// Rule allows verbs on a resource such as "secrets" or "leases.coordination.k8s.io".
func Rule(resource string, verbs ...string) rbacv1.PolicyRule {
	parsed := schema.ParseGroupResource(resource)
	return rbacv1.PolicyRule{APIGroups: []string{parsed.Group}, Resources: []string{parsed.Resource}, Verbs: verbs}
}

// PathRule allows GET on paths such as "/metrics". Grant it with no namespace.
func PathRule(paths ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{NonResourceURLs: paths, Verbs: []string{"get"}}
}

// Grant binds rules to user by a Role, or by a ClusterRole if
// namespace is empty, and waits until they are in force.
func (c *Cluster) Grant(t T, user, namespace string, rules ...rbacv1.PolicyRule) {
	t.Helper()
	ctx, rbac, create := t.Context(), c.Client.RbacV1(), metav1.CreateOptions{}
	meta := metav1.ObjectMeta{Name: "grant-" + rand.String(8)}
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}}
	if namespace == "" {
		_, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, create)
		Check(t, err)
		role := rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}
		_, err = rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: role}, create)
		Check(t, err)
	} else {
		_, err := rbac.Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: rules}, create)
		Check(t, err)
		role := rbacv1.RoleRef{Kind: "Role", Name: meta.Name}
		_, err = rbac.RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: role}, create)
		Check(t, err)
	}
	for _, rule := range rules {
		c.waitUntilAllowed(t, user, namespace, rule)
	}
}

func (c *Cluster) waitUntilAllowed(t T, user, namespace string, rule rbacv1.PolicyRule) {
	t.Helper()
	review := &authorizationv1.SubjectAccessReview{Spec: firstAction(namespace, rule)}
	review.Spec.User = user
	Eventually(t, "a grant to take effect", func() error {
		answer, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		return Equal(answer.Status.Allowed, true)
	})
}

func firstAction(namespace string, rule rbacv1.PolicyRule) authorizationv1.SubjectAccessReviewSpec {
	if len(rule.NonResourceURLs) > 0 {
		action := &authorizationv1.NonResourceAttributes{Verb: rule.Verbs[0], Path: rule.NonResourceURLs[0]}
		return authorizationv1.SubjectAccessReviewSpec{NonResourceAttributes: action}
	}
	action := &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0]}
	action.Resource, action.Subresource, _ = strings.Cut(rule.Resources[0], "/")
	if len(rule.ResourceNames) > 0 {
		action.Name = rule.ResourceNames[0]
	}
	return authorizationv1.SubjectAccessReviewSpec{ResourceAttributes: action}
}

// Kubeconfig writes config to a file, and returns its path.
func Kubeconfig(t T, config *rest.Config) string {
	t.Helper()
	return KubeconfigWithContexts(t, "default", map[string]*rest.Config{"default": config})
}

// KubeconfigWithContexts writes a file with a context for each of configs.
func KubeconfigWithContexts(t T, current string, configs map[string]*rest.Config) string {
	t.Helper()
	file := clientcmdapi.NewConfig()
	file.CurrentContext = current
	for name, config := range configs {
		file.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
		file.Clusters[name] = &clientcmdapi.Cluster{Server: config.Host, CertificateAuthority: config.CAFile, CertificateAuthorityData: config.CAData}
		file.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData}
	}
	content, err := clientcmd.Write(*file)
	Check(t, err)
	return WriteFile(t, "kubeconfig", content)
}
