package tokencleaner_test

import (
	"context"
	"log"
	"os"
	"os/signal"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/tokencleaner"
)

// A program of its own that runs the token cleaner until it is interrupted.
func Example() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	target, err := cluster.New(config, cluster.Options{QPS: 20, Burst: 30})
	if err != nil {
		log.Fatal(err)
	}
	env := controllers.Env{Cluster: target, Clock: clock.RealClock{}, Metrics: prometheus.DefaultRegisterer}
	cleaner, err := tokencleaner.New(env, tokencleaner.Config{Namespace: "kube-system", Workers: 2, MalformedGracePeriod: time.Hour})
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	var running sync.WaitGroup
	running.Go(func() { target.Run(ctx) })
	running.Go(func() { cleaner.Run(ctx) })
	running.Wait()
}
