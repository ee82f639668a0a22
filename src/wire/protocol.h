/*
 * What the host and the agent say to each other.
 *
 * One request is one TCP connection. The host sends a request frame; the agent answers with the frames listed beside
 * the request, or at any point with FRAME_ERROR, and closes. A frame's payload is a list of tagged fields (frame.h).
 *
 * An old agent lives on inside every snapshot, so these numbers are for ever: add, never reuse. Both sides skip fields
 * that they do not know, and an agent answers a request that it does not know with ENOSYS. The greeting's reply carries
 * WIRE_VERSION, by which the host can tell what an agent is able to do.
 */
#pragma once

enum {
    WIRE_VERSION = 1,
    WIRE_PAYLOAD_MAX = 1024 * 1024,
    WIRE_DATA_MAX = 256 * 1024, /* of a file or of standard input, in one frame */
};

typedef enum {
    /* Replies. */
    FRAME_OK = 1,
    FRAME_ERROR = 2,  /* ERRNO MESSAGE */
    FRAME_ITEM = 3,   /* one of a list */
    FRAME_DATA = 4,   /* DATA */
    FRAME_END = 5,    /* follows the last FRAME_DATA, which tells a whole file from a cut connection */
    FRAME_OUTPUT = 6, /* STREAM OFFSET SEQUENCE DATA */
    FRAME_GAP = 7,    /* OFFSET: the log goes on there, and what came before is gone */
    FRAME_EXIT = 8,   /* a process */

    /* The machine. */
    REQUEST_GREET = 32,  /* TIME ENTROPY HOSTNAME RESTORED FROZEN LIMIT -> OK{VERSION} */
    REQUEST_FREEZE = 33, /* -> OK, once the workload stands still and its disk is flushed */
    REQUEST_STATS = 34,  /* -> OK{MEMORY_MAX ... DISK_USED} */
    REQUEST_TRUST = 35,  /* DATA ROOT -> OK: the gateway's authority, and public ones for an image that has none */

    /* Processes. A process is PROCESS PID ARGUMENT* CWD USER, and once it has ended EXIT_CODE SIGNAL ENDING TIME. */
    REQUEST_RUN = 48,     /* as ATTACH, and starts it if need be: ARGUMENT* ENV* CWD USER TIMEOUT STDIN COLUMNS ROWS */
    REQUEST_ATTACH = 49,  /* PROCESS READER OFFSET -> OK{PID, OFFSET of its input} (OUTPUT | GAP)* EXIT */
    REQUEST_INPUT = 50,   /* PROCESS OFFSET|APPEND DATA CLOSE -> OK, once written. Bytes below OFFSET are a retry */
    REQUEST_RESIZE = 51,  /* PROCESS COLUMNS ROWS -> OK */
    REQUEST_SIGNAL = 52,  /* PROCESS SIGNAL -> OK */
    REQUEST_PROCESS = 53, /* PROCESS -> OK{a process} */
    REQUEST_PROCESS_LIST = 54, /* -> ITEM{a process}* OK{TIME at which one last ended} */

    /* Files; each takes PATH and USER. An entry is PATH MODE SIZE TIME UID GID LINKS TARGET. */
    REQUEST_STAT = 64,    /* -> OK{an entry} */
    REQUEST_LIST = 65,    /* DEPTH LIMIT -> ITEM{an entry}* OK */
    REQUEST_READ = 66,    /* OFFSET SIZE -> OK{an entry} DATA* END */
    REQUEST_WRITE = 67,   /* APPEND PARENTS MODE KEY FINGERPRINT -> OK, then the host's DATA* END -> OK{SIZE PATH} */
    REQUEST_MKDIR = 68,   /* PARENTS -> OK */
    REQUEST_REMOVE = 69,  /* RECURSIVE -> OK */
    REQUEST_RENAME = 70,  /* TARGET KEY FINGERPRINT -> OK */
    REQUEST_WATCH = 71,   /* RECURSIVE -> OK (ITEM{PATH CHANGE} | GAP)* */
    REQUEST_TRACK = 72,   /* ENABLED PATH* INCLUDE* EXCLUDE* -> OK{tracking} */
    REQUEST_CHANGED = 73, /* TIME SEQUENCE -> ITEM{PATH ROOT TIME CHANGE*}* OK{tracking} */
    REQUEST_DIFF = 74, /* PATH -> ITEM{PATH CHANGE MODE FINGERPRINT}* OK: against the template, with all below each */

    /* Ports. One that refuses is tried again for TIMEOUT. */
    REQUEST_CONNECT =
        80, /* PORT NO_LOOPBACK TIMEOUT -> OK, and from then on a TCP connection's bytes, with no frames */

    /* Standing watches, each named by its KEY. With OFFSET a read waits for changes, and they stay until one passes
     * them. */
    REQUEST_WATCH_OPEN = 100,  /* PATH USER RECURSIVE DETAILS REMOTE -> OK */
    REQUEST_WATCH_READ = 101,  /* OFFSET -> ITEM{SEQUENCE CHANGE NAME, perhaps an entry}* OK{OFFSET} */
    REQUEST_WATCH_CLOSE = 102, /* -> OK */

    REQUEST_SAMPLES = 103,      /* TIME -> ITEM{TIME CPU_SHARE MEMORY_* DISK_*}* OK: those since then */
    REQUEST_PROCESS_FIND = 104, /* PID or TAG -> OK{a process, OFFSET of the output that nobody was sent} */
    REQUEST_DETACH = 105, /* PROCESS READER OFFSET -> OK: what that reader was sent from there on reached nobody */

    /*
     * Builds. A file is ITEM{PATH MODE UID GID TIME SIZE DEVICE ATTRIBUTE*} and DATA* of that size. TARGET is where a
     * symbolic link leads, or for a regular file the PATH of an earlier one that it is a hard link to.
     */
    REQUEST_MARK = 88,   /* -> OK: the changes so far are not the build's */
    REQUEST_EXPORT = 89, /* -> (a file | ITEM{PATH CHANGE} of a removal)* END: the changes since */
    REQUEST_PACK = 90,   /* PATH*, which may be patterns -> a file* END: each ALONE, then a directory's contents */
    REQUEST_UNPACK = 91, /* PATH USER MODE -> OK, then the host's files and END -> OK */
} FrameType;

/* Times are milliseconds since the epoch, but nanoseconds in the greeting. A flag is a number that is not 0. */
typedef enum {
    FIELD_ERRNO = 1,
    FIELD_MESSAGE = 2,
    FIELD_DATA = 3,
    FIELD_OFFSET = 4,
    FIELD_SEQUENCE = 5,
    FIELD_SIZE = 6,
    FIELD_TIME = 7,
    FIELD_LIMIT = 8,
    FIELD_USER = 9,
    FIELD_KEY = 10, /* names a request, so that a retry acts once */
    FIELD_FINGERPRINT = 11,

    FIELD_VERSION = 16,
    FIELD_ENTROPY = 17,
    FIELD_HOSTNAME = 18,
    FIELD_RESTORED = 19, /* this is a copy of the guest that was frozen, so its connections lead nowhere */
    FIELD_FROZEN = 20,   /* leave the workload frozen */

    FIELD_MEMORY_MAX = 32,
    FIELD_MEMORY_USED = 33,
    FIELD_PIDS_MAX = 34,
    FIELD_PIDS_USED = 35,
    FIELD_CPU_USED = 36, /* microseconds */
    FIELD_BYTES_SENT = 37,
    FIELD_BYTES_RECEIVED = 38,
    FIELD_DISK_MAX = 39,
    FIELD_DISK_USED = 40,

    FIELD_PROCESS = 48,
    FIELD_PID = 49,
    FIELD_ARGUMENT = 50,
    FIELD_ENV = 51, /* NAME=value; of two with one name, the later wins */
    FIELD_CWD = 52,
    FIELD_TIMEOUT = 53,
    FIELD_STDIN = 54,
    FIELD_COLUMNS = 55,
    FIELD_ROWS = 56,
    FIELD_READER = 57, /* the same name again means that a reader has come back */
    FIELD_STREAM = 58, /* 1 or 2 */
    FIELD_CLOSE = 59,
    FIELD_SIGNAL = 60,
    FIELD_EXIT_CODE = 61,
    FIELD_ENDING = 62,

    FIELD_PATH = 80,
    FIELD_MODE = 81,
    FIELD_UID = 82,
    FIELD_GID = 83,
    FIELD_LINKS = 84,
    FIELD_TARGET = 85,
    FIELD_DEPTH = 86,
    FIELD_APPEND = 87,
    FIELD_PARENTS = 88,
    FIELD_RECURSIVE = 89,
    FIELD_CHANGE = 90,
    FIELD_ROOT = 91,
    FIELD_INCLUDE = 92,
    FIELD_EXCLUDE = 93,

    /* Tracking is ENABLED SEQUENCE and these. */
    FIELD_ENABLED = 96,
    FIELD_OBSERVED_SINCE = 97,
    FIELD_RETAINED_SINCE = 98,
    FIELD_OVERFLOWED = 99,

    FIELD_DEVICE = 120,
    FIELD_ATTRIBUTE = 121, /* attribute.h */
    FIELD_ALONE = 122,     /* the file was named itself; a directory's PATH is then "." */
    FIELD_OPAQUE = 123,    /* the directory takes the place of the image's */

    FIELD_PORT = 112,
    FIELD_NO_LOOPBACK = 113,

    /* With DETAILS an entry also has OWNER GROUP METADATA*, and for a link REAL_PATH REAL_MODE. */
    FIELD_DETAILS = 140,
    FIELD_OWNER = 141,
    FIELD_GROUP = 142,
    FIELD_METADATA = 143, /* NAME=value */
    FIELD_REAL_PATH = 144,
    FIELD_REAL_MODE = 145,
    FIELD_PRIVILEGED = 146, /* USER owns what is made or written, but root's rights apply. A write sets METADATA* */
    FIELD_NAME = 147,
    FIELD_REMOTE = 148,
    FIELD_TAG = 149, /* these two, and COLUMNS, go from a RUN into its process */
    FIELD_NOTE = 150,
    FIELD_CPU_SHARE = 151, /* in hundredths of a percent */
    FIELD_MEMORY_CACHED = 152,
} Field;

typedef enum {
    ENDING_NONE = 0,
    ENDING_EXITED = 1,
    ENDING_SIGNALED = 2,
    ENDING_TIMED_OUT = 3,
    ENDING_OUT_OF_MEMORY = 4,
} Ending;

typedef enum {
    CHANGE_CREATED = 1,
    CHANGE_MODIFIED = 2,
    CHANGE_REMOVED = 3,
    CHANGE_RENAMED = 4,
    CHANGE_ATTRIBUTES = 5,
} Change;

/* The errno values that mean more here than they do to the kernel. */
#define WIRE_KEY_REUSED ENOTUNIQ
#define WIRE_KEY_IN_USE EALREADY
#define WIRE_NO_USER EUSERS
#define WIRE_NO_PROCESS ESRCH
