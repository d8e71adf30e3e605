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
		ClusterAPI:    flags.Source == options.SourceClusterAPI,
		KubeconfigKey: flags.KubeconfigKey,
		AllowProxyURL: flags.AllowProxyURL,
		ShardIndex:    flags.Shard.Index,
		ShardCount:    flags.Shard.Count,
	}
}
