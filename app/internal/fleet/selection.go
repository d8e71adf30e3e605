package fleet

import (
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/options"
)

// SelectionOf returns the targets that the --fleet flags choose.
func SelectionOf(flags options.Fleet) targets.Selection {
	return targets.Selection{
		Namespaces:    flags.Namespaces,
		Selector:      flags.Selector,
		Source:        sourceOf(flags),
		KubeconfigKey: flags.KubeconfigKey,
		AllowProxyURL: flags.AllowProxyURL,
		ShardIndex:    flags.Shard.Index,
		ShardCount:    flags.Shard.Count,
	}
}

func sourceOf(flags options.Fleet) targets.Source {
	switch {
	case !flags.HasSource(options.SourceClusterAPI):
		return targets.FromSecrets
	case flags.HasSource(options.SourceSecrets):
		return targets.FromBoth
	}
	return targets.FromClusterAPI
}
