"""What has been released. Add to these tables; never take from them, or change what they say."""

PLACE = "header partition"
KEY = f"{PLACE} key-file keyfile-offset keyfile-size key-slot"
VOLUME = f"{KEY} key-timeout type cipher key-size sector-size offset skip iv-large-sectors"
SERVER = f"{VOLUME} readonly allow-discards direct no-direct engine"
ATTACH = f"{SERVER} route"
KDF = "pbkdf pbkdf-memory pbkdf-parallel pbkdf-force-iterations iter-time hash"
NEW_KEY = "new-key-file new-keyfile-offset new-keyfile-size"
NEW = "size filesystem authenticated label type cipher key-size sector-size offset allow-discards"

# Operands, with whatever else the verb needs; and flags. Nothing called "no" exists.
VERBS = {
    "format": ("no/image --size=1M", f"{KEY} {KDF} {NEW} allocate force"),
    "ls": ("no/image [path]", f"{VOLUME} readonly long recursive json"),
    "extract": ("no/image path --to=no/file", f"{VOLUME} to readonly force"),
    "mount": ("no/image directory", f"{ATTACH} options name auto-close run"),
    "open": ("no/image [name]", ATTACH),
    "close": ("no", "force quiet"),  # --all has a test
    "status": ("[no]", "json"),
    "serve": ("no/image", f"{SERVER} socket run"),
    "info": ("no/image", f"{PLACE} json"),
    "key add": ("no/image", f"{KEY} {KDF} {NEW_KEY} recovery key-timeout"),
    "key change": ("no/image", f"{KEY} {KDF} {NEW_KEY}"),
    "key remove": ("no/image", f"{KEY} force"),
    "key erase": ("no/image", f"{PLACE} force"),
    "key list": ("no/image", f"{PLACE} json"),
    "key test": ("no/image", KEY),
    "header backup": ("no/image no/file", PLACE),
    "header restore": ("no/image no/file", f"{PLACE} force"),
    "import": ("no/image --from=key", f"{VOLUME} from force allow-discards"),
    "export": ("no/image --to=no/file", f"{VOLUME} to salvage readonly force"),
    "grow": ("no/image", f"{KEY} size allocate resize-filesystem"),
    "encrypt": ("no/image", f"{KEY} {KDF} label cipher key-size sector-size allow-discards force"),
    "reencrypt": ("no/image", f"{KEY} {KDF} cipher key-size sector-size abandon force"),
    "decrypt": ("no/image --header=no/file", f"{KEY} force"),
    "check": ("no/image", f"{VOLUME} repair force json"),
    "verify": ("no/image", f"{VOLUME} readonly json"),
    "enable": ("no/image name --mount=m", f"{ATTACH} key-command key-credential mount options"),
    "disable": ("no", ""),
    "service": ("no", "check clear"),  # --sleep, --udev and --generate have tests
    "benchmark": ("", "cipher sector-size json"),
}
# Each of these excludes another flag.
ALONE = {"iter-time", "key-command", "key-credential", "clear", "allocate", "recovery"}

# A value for every flag that takes one.
VALUES = """header=no/file socket=no/file to=no/file from=key mount=m options=noatime route=fuse
    key-file=key new-key-file=key key-credential=key key-command=true key-slot=1 partition=1
    size=1M filesystem=ext4 label=a type=luks cipher=riv key-size=512 sector-size=512 offset=32768
    skip=8 engine=pread run=true pbkdf=argon2i pbkdf-memory=32 pbkdf-parallel=1 hash=sha512
    pbkdf-force-iterations=4 iter-time=1 keyfile-offset=0 keyfile-size=0 new-keyfile-offset=1
    new-keyfile-size=1 key-timeout=1 name=a"""
CIPHERS = """adiantum adiantum20 adiantum8 hpolyc hpolyc8 hpolyc20 vcv tct1 tct2 aes-xts adiantum-ae
    riv otr aes-cbc-essiv aes-cbc-essiv:sha256 aes-xts-plain aes-xts-plain64 capi:xts(aes)-plain64
    xchacha12,aes-adiantum-plain64 xchacha20,aes-adiantum-plain64
    capi:adiantum(xchacha12,aes)-plain64 capi:adiantum(xchacha20,aes)-plain64"""

# Values that are accepted, and values that are wrong usage.
CHOICES = {
    "serve --key-slot": ("0 31 031", "-1 32 +1 0x1 1k"),
    "serve --partition": ("1 1024", "0 1025"),
    "serve --key-size": ("128 512", "120 129 520"),
    "serve --sector-size": ("512 1024 2048 4096", "256 1536 8192"),
    "serve --offset": (f"0 {2**54 - 1}", f"-1 {2**54}"),
    "serve --skip": (f"0 {2**54 - 1}", f"-1 {2**54}"),
    "serve --type": ("luks luks1 luks2 plain", "no"),
    "serve --engine": ("auto io_uring pread", "no"),
    "open --route": ("auto kernel loop fuse AUTO Kernel LOOP Fuse", "no"),
    "grow --size": (f"1 1T 1P 7E {2**63 - 1} +1M", f"0 -1 1.5 1X 8E {2**63} + +0 ++1 +-1"),
    "format --size": ("1M", "+1M"),
    "format --iter-time": ("1 600000", "0 600001"),
    "format -i": ("1 600000", "0 600001"),  # no other flag has this range
    "format --pbkdf-memory": ("32 4194304", "31 4194305"),
    "format --pbkdf-parallel": ("1 4", "0 5"),
    "format --pbkdf-memory=1048576 --pbkdf-force-iterations": ("4 1024", "3 1025"),
    "format --pbkdf=pbkdf2 --pbkdf-force-iterations": ("1000 1000000000", "999 1000000001"),
    "format --pbkdf": ("argon2id argon2i pbkdf2", "no"),
    "format --hash": ("sha1 sha256 sha512 SHA512", "no"),
    "format --label": ("x" * 47, "x" * 48),
    "format --filesystem": ("ext2 ext3 ext4 btrfs xfs f2fs exfat vfat EXT4 Vfat", "no"),
    "format --cipher": (CIPHERS, "no"),
}
SIZES = {"512B": 512, "64k": 2**16, "64kB": 64_000, "1.5M": 3 * 2**19, "2 mib": 2**21, "1G": 2**30}

# The fields of each verb's JSON, by their types.
KEY_LIST = {
    "int": "keyslots[].number keyslots[].iterations keyslots[].memory_kib keyslots[].lanes "
    "tokens[].number tokens[].keyslots[]",
    "str": "keyslots[].priority keyslots[].cipher keyslots[].pbkdf keyslots[].hash tokens[].type",
    "bool": "keyslots[].opens_data",
}
INFO = {
    "int": f"sector_size data_offset {KEY_LIST['int']}",
    "str": f"type uuid label subsystem luks_cipher flags[] {KEY_LIST['str']}",
    "bool": f"fixed_size authenticated opens_in_dm_crypt detached {KEY_LIST['bool']}",
    "int null": "size key_bits",
    "str null": "cipher damage unsupported dm_crypt_obstacle",
}
VERIFY = {
    "int": "size damaged_bytes damaged[].offset damaged[].length",
    "bool": "intact truncated journal_unreadable size_unreadable",
}
CHECK = {
    "int": "sectors.damaged_bytes sectors.damaged[].offset sectors.damaged[].length",
    "str": "header.state sectors.state filesystem.state filesystem.output filesystem.repair_output",
    "bool": "sectors.truncated sectors.journal_unreadable sectors.size_unreadable",
    "str null": "header.detail sectors.detail filesystem.detail filesystem.type",
}
STATUS = {  # of each of "volumes"
    "int": "size sector_size connections restarts failed_checks bytes_read bytes_written errors",
    "str": "name state backing cipher kernel engine route mount_points[]",
    "bool": "direct readonly discards auto_close",
    "int null": "pid server_pid",
    "str null": "failure device",
}
BENCHMARK = {"int": "sector_size", "str": "name kernel", "float": "encrypt_mb_s decrypt_mb_s"}

# In the order of `service NAME --check`. A file has only one of the key's sources.
KEY_SOURCES = {"key-file", "key-credential", "key-command"}
CONFIGURATION = """image=/no/image mount=/no/directory options=noatime owner=1:2 key-file=/no/key
    key-credential=name key-command=true key-timeout=90 key-slot=3 auto=no network=yes readonly=yes
    allow-discards=yes direct=yes engine=pread route=fuse header=/no/header partition=2 type=plain
    cipher=aes-xts key-size=256 sector-size=512 offset=8 skip=16 iv-large-sectors=yes"""
