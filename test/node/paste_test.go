package node

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")

// runbookBlocks returns the shell blocks under a heading of docs/guides/kubeadm.md.
func (c *cluster) runbookBlocks(heading string) (blocks []string) {
	c.t.Helper()
	page, err := os.ReadFile(filepath.Join(harness.Root(c.t), "docs", "guides", "kubeadm.md"))
	require.NoError(c.t, err)
	_, section, _ := strings.Cut(string(page), "## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	for _, match := range shellBlock.FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(c.t, blocks, "the runbook has no blocks under %q", heading)
	return blocks
}

// paste runs all blocks under some headings of the runbook on one node, as they stand there.
func (n *node) paste(headings ...string) {
	n.t.Helper()
	for _, heading := range headings {
		started := time.Now()
		for _, block := range n.runbookBlocks(heading) {
			n.run(block)
		}
		n.t.Logf("%s: %v", heading, time.Since(started).Round(time.Second))
	}
}
