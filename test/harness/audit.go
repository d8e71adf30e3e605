package harness

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, users: ["system:apiserver"]}
- {level: Metadata}
`

// Request is an entry of the audit log.
type Request struct {
	Verb      string    `json:"verb"`
	URI       string    `json:"requestURI"`
	UserAgent string    `json:"userAgent"`
	Received  time.Time `json:"requestReceivedTimestamp"`
	User      struct {
		Name string `json:"username"`
	} `json:"user"`
	Object struct {
		Resource  string `json:"resource"`
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	} `json:"objectRef"`
	Response struct {
		Code int `json:"code"`
	} `json:"responseStatus"`
}

// IsWrite reports whether the request meant to change something.
func (r Request) IsWrite() bool {
	return slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb)
}

// Query selects requests. A zero field matches all.
type Query struct {
	// UserAgent may be any part of the header.
	UserAgent                             string
	User, Verb, Resource, Namespace, Name string
	Code                                  int
	WritesOnly                            bool
}

func (q Query) matches(r Request) bool {
	return strings.Contains(r.UserAgent, q.UserAgent) &&
		unsetOrEqual(q.User, r.User.Name) &&
		unsetOrEqual(q.Verb, r.Verb) &&
		unsetOrEqual(q.Resource, r.Object.Resource) &&
		unsetOrEqual(q.Namespace, r.Object.Namespace) &&
		unsetOrEqual(q.Name, r.Object.Name) &&
		unsetOrEqual(q.Code, r.Response.Code) &&
		(!q.WritesOnly || r.IsWrite())
}

func unsetOrEqual[V comparable](want, got V) bool {
	var unset V
	return want == unset || want == got
}

// Requests returns the audited requests that match query, each once, leaving
// out the server's own. An entry can appear just after the request's effect.
func (c *Cluster) Requests(t T, query Query) []Request {
	t.Helper()
	log, err := os.ReadFile(c.AuditLog())
	Check(t, err)
	var requests []Request
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		// Parsing is the cost of a poll, and most lines are someone else's.
		if !bytes.Contains(line, []byte(query.User)) {
			continue
		}
		var entry struct {
			Request
			Stage string `json:"stage"`
		}
		Check(t, json.Unmarshal(line, &entry))
		watchEnded := entry.Verb == "watch" && entry.Stage == "ResponseComplete" && entry.Response.Code == 200
		if !watchEnded && query.matches(entry.Request) {
			requests = append(requests, entry.Request)
		}
	}
	return requests
}

// WaitForRequest returns the first request that matches query.
func (c *Cluster) WaitForRequest(t T, query Query) Request {
	t.Helper()
	var requests []Request
	wanted, err := json.Marshal(query)
	Check(t, err)
	Eventually(t, "a request like "+string(wanted), func() error {
		requests = c.Requests(t, query)
		return AtLeast(len(requests), 1)
	})
	return requests[0]
}

// AuditLog returns the path of the server's audit log.
func (c *Cluster) AuditLog() string { return filepath.Join(c.dir, "audit.log") }

func (c *Cluster) auditFlags(t T) []string {
	t.Helper()
	return []string{
		"--audit-policy-file=" + WriteFile(t, "audit.yaml", []byte(auditPolicy)),
		"--audit-log-path=" + c.AuditLog(),
		"--audit-log-maxsize=4096", // Megabytes: a rotation would hide entries.
	}
}
