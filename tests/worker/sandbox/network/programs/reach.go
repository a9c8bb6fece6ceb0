// Prints what the server at a name's port 443 sends, or why it can't be reached.
// With no name, it serves HTTP on port 8080.
package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
)

func main() {
	if len(os.Args) == 1 {
		serve()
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

func serve() {
	listener, err := net.Listen("tcp", ":8080")
	if err != nil {
		panic(err)
	}
	for {
		connection, _ := listener.Accept()
		connection.Read(make([]byte, 4096))
		fmt.Fprint(connection, "HTTP/1.0 200 OK\r\n\r\n", connection.RemoteAddr().(*net.TCPAddr).IP)
		connection.Close()
	}
}
