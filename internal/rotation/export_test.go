package rotation

// The tests of decide need the real plans, whose package imports this one. So they are in a package of their own.

// Seen is an observation, and Next a decision.
type (
	Seen struct {
		Nodes         []*Node
		ClusterUnmet  map[string]string
		Passed, Open  string
		WithoutAbsent bool
	}
	Next struct {
		Action action
		Phase  int
		Nodes  []*Node
	}
)

// The actions.
const (
	Finish        = finish
	Refresh       = refresh
	RunStep       = runStep
	ChangeCluster = changeCluster
	CheckGate     = checkGate
	AwaitNodes    = awaitNodes
)

// Decide is decide.
func Decide(plan Plan, seen Seen) Next {
	next := decide(plan, observation{
		nodes: seen.Nodes, clusterUnmet: seen.ClusterUnmet,
		passed: seen.Passed, open: seen.Open, withoutAbsent: seen.WithoutAbsent,
	})
	return Next{Action: next.action, Phase: next.phase, Nodes: next.nodes}
}
