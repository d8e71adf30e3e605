package kubeconfigissuer

import (
	"slices"

	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// router passes a change of a request at home on to the issuers that it concerns.
type router struct {
	cache *requestCache
	// issuers has those that are in a term, by their target.
	issuers loop.SyncMap[string, *issuer]
	// followers has, for each request, the anchors to sync when the request next changes.
	followers loop.SyncMap[cache.ObjectName, []anchorInTarget]
}

type anchorInTarget struct {
	target string
	name   cache.ObjectName
}

// queueRequest queues a request with the issuers of some targets.
func (r *router) queueRequest(name cache.ObjectName, targets []string) {
	for _, target := range targets {
		if i := r.issuers.Get(target); i != nil {
			i.renewals.Add(name)
		}
	}
}

// queueAnchorsOf queues the anchors that follow a request. Each follows it anew in its sync.
func (r *router) queueAnchorsOf(name cache.ObjectName) {
	for _, a := range r.followers.Take(name) {
		if i := r.issuers.Get(a.target); i != nil {
			i.revocations.Add(a.name)
		}
	}
}

// follow returns a request, and has an anchor synced when the request next changes.
func (r *router) follow(name cache.ObjectName, a anchorInTarget) request {
	// A target can make up anchors for any name, so only a request that exists gets followers.
	if !r.cache.get(name).asks() {
		return request{}
	}
	r.followers.Update(name, func(anchors *[]anchorInTarget) {
		if !slices.Contains(*anchors, a) {
			*anchors = append(*anchors, a)
		}
	})
	return r.cache.get(name) // The request may have changed before the anchor was noted.
}

// trackerOf returns what a target's issuer knows of its requests, or nil if no issuer is in a term.
func (r *router) trackerOf(target string) *renewal.Tracker {
	i := r.issuers.Get(target)
	if i == nil {
		return nil
	}
	state := i.controller.Term()
	if state == nil {
		return nil
	}
	return state.tracker
}
