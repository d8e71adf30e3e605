package promtoken

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/internal/files"
)

var errUnread = errors.New("its Secret has not been read yet")

// credentialIn is the informer's summary of the Secret.
func credentialIn(secret *corev1.Secret) credential {
	token, err := files.CleanToken(secret.Data[secretKey])
	if err != nil {
		return missing(fmt.Errorf("key %s of Secret %s: %w", secretKey, klog.KObj(secret), err))
	}
	return credential{token: token}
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
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: name.Namespace, Name: name.Name}
	c.warn = func(ctx context.Context, reason, message string) { env.Cluster.Warn(ctx, about, reason, message) }

	reader, err := loop.New(env, loop.Config[cache.ObjectName]{
		Name:      Name,
		Workers:   1,
		Informers: []loop.Informer{informer},
		Keys:      func() []cache.ObjectName { return []cache.ObjectName{name} },
		Sync: func(ctx context.Context, name cache.ObjectName) (time.Duration, error) {
			next, found, err := informer.Get(ctx, name)
			if err != nil {
				return 0, err
			}
			if !found {
				next = missing(fmt.Errorf("the Secret %s does not exist: create it with the key %s", name, secretKey))
			}
			c.use(ctx, next)
			return 0, nil
		},
	})
	if err != nil {
		return err
	}
	informer.OnChange(reader.Add)
	c.loops = append(c.loops, reader)
	return nil
}

// followFile takes the token from a file, which may appear later.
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
		Refused: func(context.Context, error) {}, // the probe reports it
	}.Start(env.Metrics, env.Cluster.Go)
}

// use puts a credential to work, and has it proved if it is new.
func (c *Controller) use(ctx context.Context, next credential) {
	if !c.transport.setCredential(next) {
		return
	}
	if next.missing == nil {
		klog.FromContext(ctx).Info("Took up a new Prometheus token")
	}
	c.prober.Add(c.address.String())
}
