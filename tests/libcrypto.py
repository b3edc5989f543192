"""The primitives of Tor's that Python lacks, from OpenSSL."""

import ctypes
import ctypes.util
import secrets
import weakref

_lib = ctypes.CDLL(ctypes.util.find_library("crypto"))


def _call(name: str, *arguments: object) -> ctypes.c_void_p:
    function = getattr(_lib, name)
    function.restype = ctypes.c_void_p
    result = function(*arguments)
    assert result, f"{name} failed"
    return ctypes.c_void_p(result)


class AesCtr:
    def __init__(self, key: bytes) -> None:
        self._context = _call("EVP_CIPHER_CTX_new")
        weakref.finalize(self, _lib.EVP_CIPHER_CTX_free, self._context)
        _call("EVP_EncryptInit_ex", self._context, _call("EVP_aes_128_ctr"), None, key, bytes(16))

    def apply(self, data: bytes) -> bytes:
        out, length = ctypes.create_string_buffer(len(data)), ctypes.c_int()
        _call("EVP_EncryptUpdate", self._context, out, ctypes.byref(length), data, len(data))
        return out.raw


class _Pair:
    KIND: int

    def __init__(self, secret: bytes | None = None) -> None:
        self._key = self._load("private", secret or secrets.token_bytes(32))
        self.public = self._read("EVP_PKEY_get_raw_public_key", self._key)

    def _load(self, half: str, raw: bytes) -> ctypes.c_void_p:
        key = _call(f"EVP_PKEY_new_raw_{half}_key", self.KIND, None, raw, ctypes.c_size_t(32))
        weakref.finalize(self, _lib.EVP_PKEY_free, key)
        return key

    @staticmethod
    def _read(name: str, source: ctypes.c_void_p) -> bytes:
        out = ctypes.create_string_buffer(32)
        _call(name, source, out, ctypes.byref(ctypes.c_size_t(32)))
        return out.raw


class Ed25519(_Pair):
    KIND = 1087

    def sign(self, message: bytes) -> bytes:
        context, out = _call("EVP_MD_CTX_new"), ctypes.create_string_buffer(64)
        _call("EVP_DigestSignInit", context, None, None, None, self._key)
        room, size = ctypes.byref(ctypes.c_size_t(64)), ctypes.c_size_t(len(message))
        _call("EVP_DigestSign", context, out, room, message, size)
        _lib.EVP_MD_CTX_free(context)
        return out.raw


class X25519(_Pair):
    KIND = 1034

    def exchange(self, public: bytes) -> bytes:
        context = _call("EVP_PKEY_CTX_new", self._key, None)
        weakref.finalize(self, _lib.EVP_PKEY_CTX_free, context)
        _call("EVP_PKEY_derive_init", context)
        _call("EVP_PKEY_derive_set_peer", context, self._load("public", public))
        return self._read("EVP_PKEY_derive", context)
