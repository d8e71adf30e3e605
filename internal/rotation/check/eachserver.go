package check

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// This file puts a question to each API server by itself, since behind a load balancer any may answer.

// askEachServer returns the distinct items of all servers, each under its server's name. ask returns an item without
// a Problem if nothing is wrong.
func (i *inspection) askEachServer(
	ctx context.Context, ask func(context.Context, *rest.Config) (Item, error),
) (items []Item, err error) {
	var servers []string
	err = i.clients.Servers.Each(ctx, func(ctx context.Context, server string, config *rest.Config) {
		servers = append(servers, server)
		item, err := ask(ctx, config)
		if err != nil {
			item = unreadable("", err)
		}
		item.Name = "the API server at " + server
		isRepeat := func(earlier Item) bool {
			return earlier.Name == item.Name && (earlier.Problem == item.Problem || (earlier.unknown && item.unknown))
		}
		if item.Problem != "" && !slices.ContainsFunc(items, isRepeat) {
			items = append(items, item)
		}
	})
	if err == nil && i.clients.Servers.UsesEndpoints() {
		items = append(items, i.absentServers(ctx, len(servers))...)
	}
	return items, err
}

func getRaw(ctx context.Context, config *rest.Config, path string) ([]byte, error) {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client.RESTClient().Get().AbsPath(path).SetHeader("Accept", "*/*").DoRaw(ctx)
}

// lastStart is when the youngest API server started.
type lastStart struct {
	at  time.Time
	err error
}

var startMetric = regexp.MustCompile(`(?m)^process_start_time_seconds (\S+)$`)

// readLastStart asks the API servers at its first call.
func (i *inspection) readLastStart(ctx context.Context) *lastStart {
	if i.lastStart != nil {
		return i.lastStart
	}
	start := &lastStart{err: i.clockErr}
	i.lastStart = start
	err := i.clients.Servers.Each(ctx, func(ctx context.Context, server string, config *rest.Config) {
		started, err := startOf(ctx, config)
		if err != nil {
			start.err = fmt.Errorf("the start of the API server at %s, in /metrics/slis: %w", server, err)
		} else if started.After(start.at) {
			start.at = started
		}
	})
	start.err = errors.Join(start.err, err)
	return start
}

func startOf(ctx context.Context, config *rest.Config) (time.Time, error) {
	metrics, err := getRaw(ctx, config, "/metrics/slis")
	if err != nil {
		return time.Time{}, err
	}
	sample := startMetric.FindSubmatch(metrics)
	if sample == nil {
		return time.Time{}, errors.New("it has no process_start_time_seconds")
	}
	seconds, err := strconv.ParseFloat(string(sample[1]), 64)
	// The metric counts from the machine's boot, whose time is cut to the second.
	return time.Unix(int64(seconds)+2, 0), err
}

// switchTime returns a time after which no API server has signed with the old key, provided that none does now.
func (i *inspection) switchTime(ctx context.Context) (time.Time, error) {
	if !i.SwitchedAt.IsZero() {
		return i.SwitchedAt, i.clockErr
	}
	start := i.readLastStart(ctx)
	if start.err != nil {
		return time.Time{}, fmt.Errorf("the time of the switch, which --switched-at can give: %w", start.err)
	}
	return start.at, nil
}
