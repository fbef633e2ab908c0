"""The file formats, by the suffixes of their names."""

TEXT = (".csv", ".tsv", ".txt", ".dat", ".data")
PARQUET = (".parquet", ".pq")
WORKBOOK = (".xlsx", ".xlsm")
UNREADABLE_WORKBOOK = (".xls", ".ods")
ARROW = (".feather", ".arrow")
JSON = (".jsonl", ".ndjson", ".json")
ZIP = ".zip"
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}

# In a folder or an archive, only files with these suffixes are read.
TABLES = (*TEXT, *PARQUET, *WORKBOOK, *ARROW, *JSON, *CODECS, ZIP)

_OTHER_ARCHIVES = (".7z", ".tar", ".tgz", ".lz4", ".zstd", ".gzip", ".br")
_OTHER_TABLES = (".xlsb", ".ipc", ".orc", ".avro", ".db", ".sqlite", ".sql")
_ARRAYS = (".h5", ".hdf5", ".pkl", ".pickle", ".npy", ".npz")
_DOCUMENTS = (".html", ".htm", ".xml", ".yaml", ".yml", ".md", ".pdf")

# CSV under a name with one of these suffixes would mislead whoever opens it.
UNWRITABLE = (
    *WORKBOOK,
    *UNREADABLE_WORKBOOK,
    *ARROW,
    *JSON,
    *CODECS,
    ZIP,
    *_OTHER_ARCHIVES,
    *_OTHER_TABLES,
    *_ARRAYS,
    *_DOCUMENTS,
)
