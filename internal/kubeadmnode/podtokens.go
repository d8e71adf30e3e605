package kubeadmnode

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// This file finds out which keys have signed the tokens that the kubelet has given its running pods.

// podToken is the public facts of one such token.
type podToken struct {
	jwt.AccountToken
	changed time.Time
}

func (s *survey) describePodTokens(running processes, kubeletDir string) []nodereport.PodTokens {
	uids := sets.New[string]()
	for _, each := range running {
		uids.Insert(each.podUID)
	}
	byKey := map[string]nodereport.PodTokens{}
	for _, uid := range sets.List(uids.Delete("")) {
		counted := sets.New[string]()
		for _, token := range s.tokensOfPod(kubeletDir, uid) {
			summary := byKey[token.KeyID]
			summary.KeyID = token.KeyID
			summary.Example = cmp.Or(summary.Example, token.Namespace+"/"+token.Pod.Name)
			summary.Changed = later(summary.Changed, token.changed).UTC()
			if !counted.Has(token.KeyID) {
				counted.Insert(token.KeyID)
				summary.Pods++
			}
			byKey[token.KeyID] = summary
		}
	}
	return slices.SortedFunc(maps.Values(byKey), func(a, b nodereport.PodTokens) int {
		return strings.Compare(a.KeyID, b.KeyID)
	})
}

// tokensOfPod reads a pod's projected volumes. It leaves out a token that such a volume has from a Secret.
func (s *survey) tokensOfPod(kubeletDir, uid string) (tokens []podToken) {
	volumesDir := path.Join(kubeletDir, "pods", uid, "volumes", "kubernetes.io~projected")
	volumes, _ := s.root.list(volumesDir) // Not every pod has such a volume.
	for _, volume := range volumes {
		// The kubelet replaces all files of a volume at once, by moving this link.
		current := path.Join(volumesDir, volume, "..data")
		_ = s.root.walk(current, func(name string) { // The pod may have ended meanwhile.
			text, _ := s.root.read(name)
			for _, token := range jwt.AccountTokensIn(text.content) {
				if string(token.Pod.UID) == uid {
					tokens = append(tokens, podToken{AccountToken: token, changed: text.changed})
				}
			}
		})
	}
	return tokens
}
