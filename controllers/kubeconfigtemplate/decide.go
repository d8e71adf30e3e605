package kubeconfigtemplate

import "github.com/credkeeper/credkeeper/internal/targets"

// situation is all that is known of a pair, from the caches or from the server.
type situation struct {
	template template
	// admitted is set if the template has been judged, and is within its namespace's limit.
	admitted bool
	target   targets.Facts
	request  request
	// fleet describes this daemon's selection of targets.
	fleet string
}

// action is what must happen to a pair's request.
type action int

const (
	// hold leaves the request as it is, or missing.
	hold action = iota
	// awaitCache asks again once a first list has arrived.
	awaitCache
	// write makes the request, or brings it up to date.
	write
	// awaitCluster is hold for a target of Cluster API whose Cluster is not there to give its labels.
	awaitCluster
	// refuseLabels is hold for a target that has too many labels.
	refuseLabels

	// The rest delete the request, and say why.
	deleteForTemplate
	deleteForMismatch
	deleteForTarget
)

func (a action) deletes() bool { return a >= deleteForTemplate }

// decide returns a deletion only for a request that exists. Whatever is unknown or invalid holds the request.
func decide(s situation) action {
	wanted := decideWhateverExists(s)
	if wanted.deletes() && (!s.request.exists() || s.request.terminating) {
		return hold
	}
	return wanted
}

func decideWhateverExists(s situation) action {
	switch {
	// Another release may serve the target's namespace.
	case s.target.Presence == targets.Outside:
		return hold
	case !s.template.exists() && s.request.hasOwner:
		return deleteForTemplate
	case !s.template.exists() || s.template.orphans:
		return hold
	}

	switch s.target.Presence {
	case targets.Loading:
		return awaitCache
	case targets.Gone:
		return deleteForTarget
	case targets.Unselected:
		// Under another selection it is the daemon's flags that differ, perhaps by mistake, and not the target.
		if s.request.isFromFleet(s.fleet) {
			return deleteForTarget
		}
		return hold
	case targets.Present:
		return decideForTarget(s)
	default:
		return hold
	}
}

func decideForTarget(s situation) action {
	switch {
	case s.template.flaws != "" || !s.admitted || s.target.Paused():
		return hold
	case s.target.LabelsState == targets.LabelsLoading:
		return awaitCache
	case s.target.LabelsState == targets.LabelsMissing:
		return awaitCluster
	case s.target.LabelsState == targets.LabelsTooMany:
		return refuseLabels
	case s.template.selector.Matches(s.target.Labels):
		return write
	}
	return deleteForMismatch
}
