package loop

import (
	"context"
	"sync"

	"github.com/credkeeper/credkeeper/controllers"
)

// Group is a controller made of several loops.
type Group []controllers.Controller

// Run implements controllers.Controller.
func (g Group) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, member := range g {
		running.Go(func() { member.Run(ctx) })
	}
	running.Wait()
}

// Ready implements controllers.Controller.
func (g Group) Ready() error { return g.firstError(controllers.Controller.Ready) }

// Alive implements controllers.Controller.
func (g Group) Alive() error { return g.firstError(controllers.Controller.Alive) }

// firstError stops at one, because loops that share an informer would repeat it.
func (g Group) firstError(check func(controllers.Controller) error) error {
	for _, member := range g {
		if err := check(member); err != nil {
			return err
		}
	}
	return nil
}
