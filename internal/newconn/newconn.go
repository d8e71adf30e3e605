// Package newconn lets a caller have a Cluster's client send a request over a new connection.
//
// A connection that is open says nothing of whether a client could connect now, and behind a load
// balancer it always leads to the same API server.
package newconn

import "context"

// Identity replaces the Cluster's own credentials. The zero value replaces nothing.
type Identity struct {
	// Token, when set, is the only credential that is sent.
	Token string
	// CA, when set, is the only PEM that is trusted. An empty text stands for the system's roots.
	CA *string
	// ServerName, when set, is the name for which the server's certificate is asked and verified.
	ServerName string
}

type key struct{}

// With returns a context under which each request gets a connection of its own, which is closed afterwards.
// Such a connection is not pinged, so each request needs a deadline.
func With(ctx context.Context, as Identity) context.Context { return context.WithValue(ctx, key{}, as) }

// From reports whether a request's context asks for a new connection, and with which identity.
func From(ctx context.Context) (as Identity, asked bool) {
	as, asked = ctx.Value(key{}).(Identity)
	return as, asked
}
