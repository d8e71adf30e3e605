package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

func (b *bench) createTokens(n int, expiration string) []string {
	names := make([]string, n)
	b.load(n, func(ctx context.Context, i int) error {
		token := harness.BootstrapToken(metav1.NamespaceSystem, expiration)
		token.Name += strconv.Itoa(i) // six random characters would collide
		names[i] = token.Name
		_, err := b.client.CoreV1().Secrets(token.Namespace).Create(ctx, token, metav1.CreateOptions{})
		return err
	})
	return names
}

// expireTokens measures from the moment at which all expire until all are gone.
func (b *bench) expireTokens() {
	bundle, secrets := b.newBundle(0), b.client.CoreV1().Secrets(metav1.NamespaceSystem)
	// All must exist before they expire, so see how fast they can be made.
	started := time.Now()
	kept := len(b.createTokens(b.tokens/10, ""))
	lead := 13*time.Since(started) + 3*time.Second

	b.inTurns(b.everyone(), func(who contestant) {
		if who != bare {
			defer b.start(who, bundle, unlimited).Kill()
			b.awaitWorking(bundle)
		}
		expiry := time.Now().Add(lead).Truncate(time.Second)
		names := b.createTokens(b.tokens, expiry.UTC().Format(time.RFC3339))
		first := mark{b.revision(), expiry}
		switch {
		case who == bare:
			first.at = time.Now()
			defer b.inBackground(len(names), func(ctx context.Context, i int) error { return secrets.Delete(ctx, names[i], metav1.DeleteOptions{}) })()
		case time.Now().After(expiry):
			b.t.Fatalf("the tokens expired before all were made: run this on a quiet machine")
		default:
			time.Sleep(time.Until(expiry))
		}
		b.record(tokenRate, who, b.awaitRevision(first.revision+len(names)).rateSince(first))
		harness.Eventually(b.t, "only the tokens without an expiry to remain", func() error {
			left, err := secrets.List(b.t.Context(), metav1.ListOptions{})
			return errors.Join(err, harness.Equal(len(left.Items), kept))
		})
	})
}
