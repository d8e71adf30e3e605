//go:build !linux

package kubeadmnode

import (
	"io/fs"
	"time"
)

// statusChanged stands in for a file's ctime on systems that are never a node which credkeeper can read.
func statusChanged(info fs.FileInfo) time.Time { return info.ModTime() }
