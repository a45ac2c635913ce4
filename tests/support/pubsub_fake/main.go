// Command pubsub_fake serves Google's fake of Pub/Sub at the address in its first argument.
//
// Pub/Sub's own API cannot look at a message without delivering it. So at the second address,
// GET /?topic=PATH lists how often each of that topic's messages was delivered and acked.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"

	"cloud.google.com/go/pubsub/v2/pstest"
)

type counts struct {
	Deliveries int `json:"deliveries"`
	Acks       int `json:"acks"`
}

func main() {
	server := pstest.NewServerWithAddress(os.Args[1])
	http.HandleFunc("/", func(reply http.ResponseWriter, request *http.Request) {
		topic := request.URL.Query().Get("topic")
		found := []counts{}
		for _, message := range server.Messages() {
			if message.Topic == topic {
				found = append(found, counts{message.Deliveries, message.Acks})
			}
		}
		if err := json.NewEncoder(reply).Encode(found); err != nil {
			log.Print(err)
		}
	})
	log.Fatal(http.ListenAndServe(os.Args[2], nil))
}
