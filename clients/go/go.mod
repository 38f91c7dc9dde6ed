module example.com/weir

go 1.26.0

require google.golang.org/grpc v1.86.0
