"""A CA with a server and a client certificate, as files."""

import ssl

import trustme

from acl_lineage_pipeline.listener import ListenerTlsConfig


class Certificates:
    def __init__(self, directory):
        authority = trustme.CA()
        self.ca_file = str(directory / "ca.pem")
        authority.cert_pem.write_to_path(self.ca_file)
        server = authority.issue_cert("127.0.0.1", "localhost")
        self.cert_file, self.key_file = str(directory / "cert.pem"), str(directory / "key.pem")
        server.cert_chain_pems[0].write_to_path(self.cert_file)
        server.private_key_pem.write_to_path(self.key_file)
        self.client = authority.issue_cert("client.example.com")
        self.stranger = trustme.CA().issue_cert("client.example.com")

    def server(self, *, mutual=False):
        return ListenerTlsConfig(
            cert_file=self.cert_file,
            key_file=self.key_file,
            client_ca_file=self.ca_file if mutual else None,
        )

    def client_context(self, certificate=None):
        context = ssl.create_default_context(cafile=self.ca_file)
        if certificate:
            certificate.configure_cert(context)
        return context
