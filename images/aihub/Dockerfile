# The AI Hub client: edgeref itself, with the Hub's SDK. No submission runs in it.
# `edgeref image build` supplies BASE, and overlay/, which holds edgeref and the wheels of requirements.txt.
ARG BASE
FROM ${BASE}
# Job ids are kept beside the caller's files, so that they outlive the container.
ENV LANG=C.UTF-8 HOME=/tmp EDGEREF_AIHUB_STATE=/work/.edgeref-aihub
COPY overlay/ /
WORKDIR /work
# With -P, a file in /work cannot stand in for a module.
ENTRYPOINT ["python3", "-P", "-m", "edgeref"]
