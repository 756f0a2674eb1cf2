// The driver of franz-go.
package main

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var options struct {
	Bootstrap, Topic, Codec, Group, Rebalance string
	Acks                                      *int
	SessionMs                                 int `json:"session_ms"`
	Times                                     []int64
}

type fields = map[string]any

var background = context.Background()

func main() {
	check(json.Unmarshal([]byte(os.Args[2]), &options))
	map[string]func(){"produce": produce, "consume": consume, "offsets": offsets, "transact": transact}[os.Args[1]]()
}

func produce() {
	// Alone among the clients, it does not ask for topics to be created unless told to.
	settings := []kgo.Opt{kgo.AllowAutoTopicCreation()}
	if options.Codec != "" {
		settings = append(settings, kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{
			"none":   kgo.NoCompression(),
			"gzip":   kgo.GzipCompression(),
			"snappy": kgo.SnappyCompression(),
			"lz4":    kgo.Lz4Compression(),
			"zstd":   kgo.ZstdCompression(),
		}[options.Codec]))
	}
	if options.Acks != nil && *options.Acks != -1 {
		acks := map[int]kgo.Acks{0: kgo.NoAck(), 1: kgo.LeaderAck()}[*options.Acks]
		settings = append(settings, kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite())
	}
	client := connect(settings...)
	defer client.Close()

	for input := json.NewDecoder(os.Stdin); input.More(); {
		var given struct {
			Key, Value *string
			Headers    [][2]*string
			Timestamp  int64
		}
		check(input.Decode(&given))
		record := kgo.Record{
			Topic:     options.Topic,
			Key:       fromHex(given.Key),
			Value:     fromHex(given.Value),
			Timestamp: time.UnixMilli(given.Timestamp),
		}
		for _, header := range given.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: *header[0], Value: fromHex(header[1])})
		}
		client.Produce(background, &record, func(done *kgo.Record, err error) {
			check(err)
			emit("acked", fields{"partition": done.Partition, "offset": done.Offset})
		})
	}
	check(client.Flush(background))
}

func consume() {
	report := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			emit(event, fields{"partitions": append([]int32{}, topics[options.Topic]...)})
		}
	}
	settings := []kgo.Opt{
		kgo.ConsumerGroup(options.Group),
		kgo.ConsumeTopics(options.Topic),
		kgo.OnPartitionsAssigned(report("assigned")),
		kgo.OnPartitionsLost(report("revoked")),
		// This takes the place of a default that commits. A commit may fail during a rebalance.
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, topics map[string][]int32) {
			_ = client.CommitUncommittedOffsets(ctx)
			report("revoked")(ctx, client, topics)
		}),
	}
	if options.Rebalance == "eager" {
		settings = append(settings, kgo.Balancers(kgo.RangeBalancer()))
	}
	if options.SessionMs != 0 {
		session := time.Duration(options.SessionMs) * time.Millisecond
		settings = append(settings, kgo.SessionTimeout(session), kgo.HeartbeatInterval(time.Second))
	}
	client := connect(settings...)
	defer client.Close()

	inputOpen, end := context.WithCancel(background)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		end()
	}()
	for inputOpen.Err() == nil {
		fetches := client.PollFetches(inputOpen)
		fetches.EachError(func(_ string, _ int32, err error) {
			// It joins again by itself after losing its session.
			var session *kgo.ErrGroupSession
			if !errors.Is(err, context.Canceled) && !errors.As(err, &session) {
				check(err)
			}
		})
		fetches.EachRecord(func(got *kgo.Record) {
			headers := [][2]any{}
			for _, header := range got.Headers {
				headers = append(headers, [2]any{header.Key, toHex(header.Value)})
			}
			emit("record", fields{
				"partition": got.Partition,
				"offset":    got.Offset,
				"timestamp": got.Timestamp.UnixMilli(),
				"key":       toHex(got.Key),
				"value":     toHex(got.Value),
				"headers":   headers,
			})
		})
	}
}

func offsets() {
	client := connect()
	defer client.Close()
	for _, at := range options.Times {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Timestamp = at
		topic := kmsg.NewListOffsetsRequestTopic()
		topic.Topic = options.Topic
		topic.Partitions = append(topic.Partitions, partition)
		request := kmsg.NewPtrListOffsetsRequest()
		request.Topics = append(request.Topics, topic)
		response, err := request.RequestWith(background, client)
		check(err)
		found := response.Topics[0].Partitions[0]
		check(kerr.ErrorForCode(found.ErrorCode))
		emit("offset", fields{"offset": found.Offset})
	}
}

func transact() {
	client := connect(kgo.TransactionalID(options.Topic), kgo.DefaultProduceTopic(options.Topic))
	defer client.Close()
	check(client.BeginTransaction())
	check(client.ProduceSync(background, kgo.StringRecord("in a transaction")).FirstErr())
	check(client.EndTransaction(background, kgo.TryCommit))
}

func connect(settings ...kgo.Opt) *kgo.Client {
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)
	client, err := kgo.NewClient(append(settings, kgo.SeedBrokers(options.Bootstrap), kgo.WithLogger(logger))...)
	check(err)
	return client
}

func fromHex(text *string) []byte {
	if text == nil {
		return nil
	}
	bytes, err := hex.DecodeString(*text)
	check(err)
	return bytes
}

func toHex(bytes []byte) any {
	if bytes == nil {
		return nil
	}
	return hex.EncodeToString(bytes)
}

func emit(event string, line fields) {
	line["event"] = event
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		panic(err)
	}
}

func check(err error) {
	if err == nil {
		return
	}
	line := fields{"message": err.Error()}
	var refusal *kerr.Error
	if errors.As(err, &refusal) {
		line["code"] = refusal.Code
	}
	emit("error", line)
	os.Exit(1)
}
