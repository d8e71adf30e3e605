// Command embed is a program of its own that runs the token cleaner until it is
// interrupted. Its argument is a kubeconfig, which it does not need in a pod.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/tokencleaner"
)

func main() {
	namespace := flag.String("namespace", "kube-system", "The namespace of the bootstrap tokens.")
	flag.Parse()
	config, err := clientcmd.BuildConfigFromFlags("", flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	target, err := cluster.New(config, cluster.Options{QPS: 20, Burst: 30})
	if err != nil {
		log.Fatal(err)
	}
	env := controllers.Env{Cluster: target, Clock: clock.RealClock{}, Metrics: prometheus.DefaultRegisterer}
	cleaner, err := tokencleaner.New(env, tokencleaner.Config{
		Namespace:            *namespace,
		Workers:              2,
		MalformedGracePeriod: time.Hour,
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var running sync.WaitGroup
	running.Go(func() { target.Run(ctx) })
	running.Go(func() { cleaner.Run(ctx) })
	running.Wait()
}
