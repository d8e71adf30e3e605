// Command credkeeper keeps a Kubernetes cluster's credentials in order.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/credkeeper/credkeeper/app"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	if app.NewCommand().ExecuteContext(ctx) != nil {
		os.Exit(1)
	}
}
