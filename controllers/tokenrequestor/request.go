package tokenrequestor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// What users write on a Secret.
const (
	requestLabel        = tokenrequest.Label
	accountAnnotation   = tokenrequest.AccountAnnotation
	keyAnnotation       = tokenrequest.KeyAnnotation
	ttlAnnotation       = tokenrequest.TTLAnnotation
	audiencesAnnotation = "credkeeper.dev/audiences"
)

const (
	defaultKey = "token"
	defaultTTL = time.Hour
	// MinTTL is the shortest lifetime that the API server grants.
	MinTTL = renewal.MinTTL
)

// secret is all that the cache keeps of a Secret.
type secret struct {
	renewal.Secret
	annotations annotations
}

func summarize(s *corev1.Secret) secret {
	a := annotationsOf(s)
	return secret{Secret: renewal.Summarize(s, requestLabel, s.Data[a.key]), annotations: a}
}

// annotations is a Secret's request as it is written.
type annotations struct{ account, key, ttl, audiences string }

func annotationsOf(secret *corev1.Secret) annotations {
	get := func(name string) string { return tokenrequest.Annotation(secret, name, tokenrequest.MaxValue) }
	return annotations{
		account:   get(accountAnnotation),
		key:       cmp.Or(get(keyAnnotation), defaultKey),
		ttl:       get(ttlAnnotation),
		audiences: tokenrequest.Annotation(secret, audiencesAnnotation, tokenrequest.MaxList),
	}
}

// request is a Secret's annotations once they are parsed. It is valid only if parse finds no flaw.
type request struct {
	account, key string
	ttl          time.Duration
	audiences    []string
}

func (a annotations) parse(config Config) (r request, flaws renewal.Flaws) {
	isName := len(validation.IsDNS1123Subdomain(a.account)) == 0
	flaws.Check(isName, accountAnnotation, "name a ServiceAccount of this namespace")
	flaws.CheckKey(a.key)
	r = request{account: a.account, key: a.key, ttl: flaws.ParseTTL(a.ttl, defaultTTL, config.MaxTTL)}
	r.audiences = tokenrequest.Items(a.audiences)
	slices.Sort(r.audiences)
	r.audiences = slices.Compact(r.audiences)
	flaws.Check(sets.New(config.Audiences...).HasAll(r.audiences...), audiencesAnnotation,
		fmt.Sprintf("list only audiences that --token-requestor-audiences allows: %q", config.Audiences))
	return r, flaws
}
