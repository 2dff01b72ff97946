# From the root of the repository:
#   docker build -f cmd/davit/Dockerfile --build-arg VERSION=v1 -t registry.example.com/davit:v1 .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$VERSION" -o /davit ./cmd/davit

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /davit /usr/local/bin/davit
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/davit"]
CMD ["run", "--admin-addr=:8080"]
