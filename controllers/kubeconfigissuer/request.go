package kubeconfigissuer

import (
	"cmp"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/decodelimit"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// request is all that the cache keeps of a Secret at home. The zero value asks for nothing.
type request struct {
	renewal.Secret
	// flaws says what is wrong with the Secret. It is zero for a valid request, and only that has all fields.
	flaws unique.Handle[string]
	// target names the Secret of a fleet's target, as namespace/name. It is empty without a fleet.
	target  string
	account cache.ObjectName
	layout  issued.Layout
	ttl     time.Duration
	// server is the address to write, or empty for the target's own.
	server string
	// joinedAt is set for the Secret of a joined target. It is the address at which the fleet reaches that target.
	joinedAt string
	// anchor names the anchor of the token in place, as namespace/name.
	anchor string
	// generation is that of the anchor for the next token.
	generation string
	// mayWait is set if it is no fault that the target is away, or has not consented yet.
	mayWait bool
}

func (r request) asks() bool { return r.UID != "" }

func (r request) isValid() bool { return r.asks() && !r.hasFlaws() }

func (r request) hasFlaws() bool { return r.flaws != unique.Handle[string]{} }

// summarize parses a Secret at home.
func (c RequestsConfig) summarize(s *corev1.Secret) request {
	layout := issued.LayoutOf(s)
	secret := renewal.Summarize(s, issued.RequestLabel, layout.Content(s))
	if secret.UID == "" {
		return request{}
	}
	get := func(name string) string { return tokenrequest.Annotation(s, name, tokenrequest.MaxValue) }
	var flaws renewal.Flaws
	asked := flaws.ParseKubeconfig(s, c.MaxTTL)
	r := request{
		Secret:     secret,
		target:     get(issued.TargetAnnotation),
		account:    asked.Account,
		layout:     layout,
		ttl:        asked.TTL,
		server:     asked.Server,
		anchor:     get(issued.AnchorAnnotation),
		generation: issued.GenerationFor(s),
		mayWait:    issued.AwaitsFirstToken(s),
	}

	isJoined := s.Labels[targets.JoinedLabel] != "" && r.target == cache.MetaObjectToName(s).String()
	// A kubeconfig from join is small, and the watch on all requests must not wait for anyone's large kubeconfig.
	if isJoined && decodelimit.IsSmallYAML(s.Data[layout.Key]) {
		r.joinedAt = targets.Selection{KubeconfigKey: layout.Key, AllowProxyURL: true}.Address(s)
	}

	if inFleet := c.Owns != nil; inFleet {
		_, namesTarget := renewal.ParseName(r.target)
		flaws.Check(namesTarget, issued.TargetAnnotation,
			"name the Secret of one of the fleet's targets, as namespace/name")
	} else {
		flaws.Check(r.target == "", issued.TargetAnnotation, "be left out, since there is no fleet")
	}
	if tokenrequest.Asks(s, tokenrequest.Label) {
		flaws = append(flaws,
			"it also has the label "+tokenrequest.Label+", whose record would overwrite this one's: use two Secrets")
	}
	if issued.IsTemplate(s) {
		flaws = append(flaws, "it also has the label "+issued.TemplateLabel+": remove one of the two")
	}
	if flawed := cmp.Or(flaws.String(), r.Unusable); flawed != "" {
		return r.asInvalid(flawed)
	}
	return r
}

// asInvalid keeps only what it takes to report a request, and to spare the anchor of the token in place.
// Anyone may write thousands of invalid requests, with long annotations and mostly the same flaws.
func (r request) asInvalid(flaws string) request {
	invalid := request{Secret: r.WithoutToken(), flaws: unique.Make(flaws)}
	if _, valid := renewal.ParseName(r.target); valid {
		invalid.target = r.target
	}
	if _, valid := renewal.ParseName(r.anchor); valid {
		invalid.anchor = r.anchor
	}
	if _, valid := renewal.ParseName(r.account.String()); valid {
		invalid.account = r.account
		invalid.generation = r.generation
	}
	return invalid
}

// owns reports whether this process must report on a request. In a fleet that is the target's shard.
// A request with no valid target goes to the shard of its own name, so that exactly one reports it.
func (c RequestsConfig) owns(name cache.ObjectName, asked request) bool {
	if target, valid := renewal.ParseName(asked.target); valid {
		name = target
	}
	return asked.asks() && (c.Owns == nil || c.Owns(name))
}

// waits reports whether it is no fault that a request has not been filled.
func (c RequestsConfig) waits(asked request) bool {
	target, _ := renewal.ParseName(asked.target)
	return asked.mayWait && (c.LacksIssuer == nil || !c.LacksIssuer(target))
}

// wantedAnchor is the anchor to which the request's next token must be bound.
func (r request) wantedAnchor(home types.UID, name cache.ObjectName) issued.Anchor {
	return issued.Anchor{
		Home:       home,
		Request:    name,
		RequestUID: r.UID,
		Target:     r.target,
		Account:    r.account,
		Generation: r.generation,
	}
}

// needs reports whether the request holds a token that is bound to an anchor, or is about to.
// It does not ask which target the anchor was found in, since two targets may be the same cluster.
func (r request) needs(a issued.Anchor) bool {
	switch {
	case !r.asks():
		return false
	case r.anchor == a.Name().String():
		// This also holds for a Secret that was restored with a new UID, which may be our own way into the target.
		return true
	}
	return r.UID == a.RequestUID && (r.anchor == "" || r.wantedAnchor(a.Home, a.Request) == a)
}
