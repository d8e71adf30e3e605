//go:build !linux

package kubeadmnode

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// statusChanged stands in for a file's ctime on systems that are never a node which credkeeper can read.
func statusChanged(info fs.FileInfo) time.Time { return info.ModTime() }

func copyOwner(*os.File, fs.FileInfo) error { return errors.ErrUnsupported }

func tryLock(*os.File) error { return errors.ErrUnsupported }

func inRoot(string) *syscall.SysProcAttr { return nil }

func freeBytes(string) (uint64, error) { return 0, errors.ErrUnsupported }
