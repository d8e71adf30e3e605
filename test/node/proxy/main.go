// Command proxy is an HTTP proxy that knows only CONNECT. It listens on the address in its one argument.
package main

import (
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

func main() { log.Fatal(http.ListenAndServe(os.Args[1], http.HandlerFunc(tunnel))) }

func tunnel(response http.ResponseWriter, request *http.Request) {
	server, err := net.Dial("tcp", request.Host)
	if err != nil {
		http.Error(response, err.Error(), http.StatusBadGateway)
		return
	}
	defer server.Close()
	client, _, err := http.NewResponseController(response).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}
