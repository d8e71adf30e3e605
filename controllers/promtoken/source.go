package promtoken

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/loop"
)

var errUnread = errors.New("its Secret has not been read yet")

// credentialIn returns the token in a Secret, or why it has none. That is all that the cache keeps of the Secret.
func credentialIn(secret *corev1.Secret) credential {
	token, err := files.CleanToken(secret.Data[secretKey])
	if _, hasKey := secret.Data[secretKey]; !hasKey {
		keys := fmt.Sprint(slices.Sorted(maps.Keys(secret.Data)))
		err = fmt.Errorf("there is no such key, only %.300s: add it", keys)
	}
	found := credential{token: token}
	if err != nil {
		found = missing(fmt.Errorf("key %s of Secret %s: %w", secretKey, klog.KObj(secret), err))
	}
	found.secret = events.AboutSecret(cache.MetaObjectToName(secret), secret.UID)
	return found
}

// followSecret takes the token from a Secret. It has a loop of its own, so that
// a probe that hangs cannot keep a dropped token in use.
func (c *Controller) followSecret(env controllers.Env, secret types.NamespacedName) error {
	name := cache.NamespacedNameAsObjectName(secret)
	informer, err := cluster.Watch(env.Cluster, cluster.Scope{
		Resource:      corev1.SchemeGroupVersion.WithResource("secrets"),
		Namespace:     name.Namespace,
		FieldSelector: "metadata.name=" + name.Name,
	}, credentialIn)
	if err != nil {
		return err
	}
	c.transport.setCredential(missing(errUnread))
	reader, err := loop.New(c.loops, loop.Config[probeState, cache.ObjectName]{
		Name:      Name,
		Workers:   1,
		Informers: []loop.Informer{informer},
		Keys:      func() []cache.ObjectName { return []cache.ObjectName{name} },
		LogKey:    "secret",
		Sync: func(ctx context.Context, _ *probeState, name cache.ObjectName) (loop.Result, error) {
			next, found, err := informer.Get(ctx, name)
			if err != nil {
				return loop.Result{}, err
			}
			if !found {
				next = missing(fmt.Errorf("the Secret %s does not exist: create it with the key %s", name, secretKey))
				next.secret = events.AboutSecret(name, "")
			}
			c.use(ctx, next)
			return loop.Result{}, nil
		},
	})
	if err != nil {
		return err
	}
	informer.OnChange(reader.Add)
	return nil
}

// followFile takes the token from a file, which may appear later. The probe reports its absence.
func (c *Controller) followFile(env controllers.Env, path string) error {
	read := func() credential {
		token, err := files.ReadToken(path)
		if err != nil {
			return missing(err)
		}
		return credential{token: token}
	}
	first := read()
	if err := first.missing; err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, files.ErrEmptyToken) {
		return err
	}
	c.transport.setCredential(first)
	return files.Follower{
		Name:  "prometheus-token",
		Paths: func() []string { return []string{path} },
		Reload: func(ctx context.Context) error {
			next := read()
			c.use(ctx, next)
			return next.missing
		},
	}.Start(env.Metrics, env.Cluster.Go)
}

// use makes requests carry a credential, and triggers a probe if the credential is new.
func (c *Controller) use(ctx context.Context, next credential) {
	if !c.transport.setCredential(next) {
		return
	}
	if next.missing == nil {
		klog.FromContext(ctx).Info("Took up a new Prometheus token")
	}
	c.prober.Add(c.address.String())
}
