# The contest's server. It runs no submission, so it needs no Docker socket.
FROM python:3.11-slim-bookworm
RUN --mount=type=bind,target=/source pip install --no-cache-dir '/source[server,fleet,aihub,tflite]'
ENV HOME=/tmp
USER 1000:1000
EXPOSE 8000
ENTRYPOINT ["edgeref"]
