// A web service that asks Weir before each request.
//
//	weir serve --policy config/policy.yaml
//	WEIR_URL=http://127.0.0.1:8080 go run -C clients/go ./examples/service 127.0.0.1:3000
//	curl -i 127.0.0.1:3000
package main

import (
	"io"
	"log"
	"net/http"
	"os"

	"example.com/weir"
)

func main() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, `"Hello"`) })

	weirClient := weir.Must(weir.NewClient(os.Getenv("WEIR_URL"), "api", weir.Options{FailOpen: true}))
	log.Fatal(http.ListenAndServe(os.Args[1], weirClient.Middleware(mux, nil)))
}
