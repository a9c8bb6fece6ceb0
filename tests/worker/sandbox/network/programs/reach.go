// Prints what the server at a name's port 443 sends, or why it can't be reached.
// With no name, it serves HTTP on port 8080.
package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
)

func main() {
	if len(os.Args) == 1 {
		panic(http.ListenAndServe(":8080", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			host, _, _ := net.SplitHostPort(r.RemoteAddr)
			fmt.Fprint(w, host)
		})))
	}
	var lookup *net.DNSError
	if connection, err := net.Dial("tcp", os.Args[1]+":443"); err == nil {
		io.Copy(os.Stdout, connection)
	} else if errors.As(err, &lookup) && lookup.IsNotFound {
		fmt.Print("no such name")
	} else if errors.Is(err, os.ErrPermission) {
		fmt.Print("refused")
	} else {
		fmt.Print(err)
	}
}
