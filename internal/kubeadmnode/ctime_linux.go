package kubeadmnode

import (
	"io/fs"
	"syscall"
	"time"
)

// statusChanged returns a file's ctime, which no program can set back.
func statusChanged(info fs.FileInfo) time.Time {
	status, known := info.Sys().(*syscall.Stat_t)
	if !known {
		return info.ModTime()
	}
	return time.Unix(status.Ctim.Unix())
}
