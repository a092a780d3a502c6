FROM python:3.12-slim AS build
ARG EXTRAS=all
COPY . /source
RUN python -m venv /opt/acl-lineage \
    && /opt/acl-lineage/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

FROM python:3.12-slim
COPY --from=build /opt/acl-lineage /opt/acl-lineage
COPY examples/service.yaml /etc/acl-lineage/config.yaml
RUN useradd --system --uid 10001 --create-home --home-dir /var/lib/acl-lineage acl-lineage
USER 10001
WORKDIR /var/lib/acl-lineage
VOLUME /var/lib/acl-lineage
ENV PATH=/opt/acl-lineage/bin:$PATH STATE_DIRECTORY=/var/lib/acl-lineage
# A container's loopback cannot be reached from outside it, so senders must show a token:
#   docker run --env ACL_LINEAGE_TOKEN --env OPENLINEAGE_URL ...
ENV LISTEN_HOST=0.0.0.0 LISTEN_AUTH="{token_env: ACL_LINEAGE_TOKEN}"
EXPOSE 4318
ENTRYPOINT ["acl-lineage"]
CMD ["run", "--config", "/etc/acl-lineage/config.yaml"]
