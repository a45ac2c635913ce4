"""An authority, one that it has issued, and that one's certificates."""

import ssl

import trustme


class Certificates:
    def __init__(self, folder):
        self.folder = folder
        root = trustme.CA()
        self._issuer = root.create_child_ca()
        folder.mkdir(exist_ok=True)
        self.root = str(folder / "root.pem")
        self.issuer = str(folder / "issuer.pem")
        root.cert_pem.write_to_path(self.root)
        self._issuer.cert_pem.write_to_path(self.issuer)

    def issue(self, name="127.0.0.1", file="leaf.pem"):
        """Returns the path of the key with its chain."""
        self._issuer.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(
            self.folder / file
        )
        return str(self.folder / file)

    def server(self, name="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(name))
        return context
