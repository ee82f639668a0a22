#include <fcntl.h>
#include <sqlite3.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "store/driver.h"

enum {
    BALLAST_SIZE = 8 * 1024 * 1024,
    BUSY_TIMEOUT = 30 * 1000, /* a command line may be writing */
};

typedef struct {
    Database base;
    pthread_mutex_t lock; /* recursive, and held from the start of a transaction to its end */
    sqlite3 *handle;
    char *ballast; /* the path of a file that is given up when the disk is full, so that things can still be deleted */
    sqlite3_stmt *statements[STATEMENTS_MAX];
} Sqlite;

static int database_failed(const Sqlite *database, Error *err)
{
    int code = sqlite3_errcode(database->handle);

    if (code == SQLITE_FULL)
        unlink(database->ballast);
    return error_set(err, code == SQLITE_FULL || code == SQLITE_BUSY ? ERROR_UNAVAILABLE : ERROR_INTERNAL,
                     "the records: %s", sqlite3_errmsg(database->handle));
}

/* The server may not be allowed through the directories above its own, so the path has to stay relative. */
static int keep_path(sqlite3_vfs *vfs, const char *path, int size, char *out)
{
    (void)vfs;
    return text_format(out, (size_t)size, "%s", path) ? SQLITE_OK : SQLITE_CANTOPEN;
}

static const char *relative_vfs(void)
{
    static sqlite3_vfs vfs;

    if (!vfs.zName) {
        vfs = *sqlite3_vfs_find(NULL);
        vfs.zName = "relative";
        vfs.xFullPathname = keep_path;
        sqlite3_vfs_register(&vfs, false);
    }
    return vfs.zName;
}

static void close_file(Database *base)
{
    Sqlite *database = (Sqlite *)base;

    FOR_EACH (statement, database->statements)
        sqlite3_finalize(*statement);
    sqlite3_close(database->handle);
    free(database->ballast);
    free(database);
}

static sqlite3_stmt *prepare(Sqlite *database, const char *query, Error *err)
{
    FOR_EACH (statement, database->statements) {
        if (!*statement &&
            sqlite3_prepare_v3(database->handle, query, -1, SQLITE_PREPARE_PERSISTENT, statement, NULL) != SQLITE_OK) {
            database_failed(database, err);
            return NULL;
        }
        if (text_equal(sqlite3_sql(*statement), query))
            return *statement;
    }
    error_set(err, ERROR_INTERNAL, "there are more than %d queries", STATEMENTS_MAX);
    return NULL;
}

/* To SQLite, $2 is a name, and its place is where it first appears. */
static void bind_values(sqlite3_stmt *statement, const SqlValue *values)
{
    for (int i = 0; values && values[i].type != SQL_END; i++) {
        char name[16];

        TEXT_FORMAT(name, "$%d", i + 1);

        int place = sqlite3_bind_parameter_index(statement, name);

        if (values[i].type == SQL_NUMBER)
            sqlite3_bind_int64(statement, place, values[i].number);
        else
            sqlite3_bind_text(statement, place, values[i].text, -1, SQLITE_STATIC);
    }
}

static bool deliver_row(sqlite3_stmt *statement, SqlRow *row, void *context)
{
    SqlValue values[SQL_VALUES_MAX + 1] = {0};

    for (int i = 0; i < MIN(sqlite3_column_count(statement), SQL_VALUES_MAX); i++) {
        if (sqlite3_column_type(statement, i) == SQLITE_INTEGER)
            values[i] = NUMBER(sqlite3_column_int64(statement, i));
        else
            values[i] = TEXT((const char *)sqlite3_column_text(statement, i));
    }
    return !row || row(context, values);
}

static int run(Database *base, const char *query, const SqlValue *values, SqlRow *row, void *context, Error *err)
{
    Sqlite *database = (Sqlite *)base;
    LOCK(&database->lock);
    sqlite3_stmt *statement = prepare(database, query, err);
    int count = 0, step;

    if (!statement)
        return -1;
    bind_values(statement, values);
    while ((step = sqlite3_step(statement)) == SQLITE_ROW && (count++, deliver_row(statement, row, context)))
        continue;
    if (step != SQLITE_ROW && step != SQLITE_DONE)
        count = database_failed(database, err);
    else if (sqlite3_column_count(statement) == 0)
        count = sqlite3_changes(database->handle);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return count;
}

static int run_script(Database *base, const char *statements, Error *err)
{
    Sqlite *database = (Sqlite *)base;
    LOCK(&database->lock);

    return sqlite3_exec(database->handle, statements, NULL, NULL, NULL) == SQLITE_OK ? 0
                                                                                     : database_failed(database, err);
}

/* There is one writer at a time, whatever its tenant. */
static int begin(Database *base, const char *tenant, Error *err)
{
    (void)tenant;
    pthread_mutex_lock(&((Sqlite *)base)->lock);
    if (run(base, "BEGIN IMMEDIATE", NULL, NULL, NULL, err) >= 0)
        return 0;
    pthread_mutex_unlock(&((Sqlite *)base)->lock);
    return -1;
}

static void rollback(Database *base)
{
    Error already_undone;

    run(base, "ROLLBACK", NULL, NULL, NULL, &already_undone);
    pthread_mutex_unlock(&((Sqlite *)base)->lock);
}

static int commit(Database *base, Error *err)
{
    if (run(base, "COMMIT", NULL, NULL, NULL, err) < 0) {
        rollback(base);
        return -1;
    }
    pthread_mutex_unlock(&((Sqlite *)base)->lock);
    return 0;
}

/* The log holds every commit that the main file does not, and a checkpoint syncs that file before the log is reused. */
static int make_durable(Database *base, Error *err)
{
    Sqlite *database = (Sqlite *)base;
    LOCK(&database->lock);
    sqlite3_file *log = NULL;

    if (sqlite3_file_control(database->handle, "main", SQLITE_FCNTL_JOURNAL_POINTER, &log) != SQLITE_OK || !log ||
        !log->pMethods || log->pMethods->xSync(log, SQLITE_SYNC_NORMAL) != SQLITE_OK)
        return error_set(err, ERROR_UNAVAILABLE, "cannot write the records to disk");
    return 0;
}

static void reserve_room(Database *base)
{
    Sqlite *database = (Sqlite *)base;
    AUTO_FD int fd = open(database->ballast, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct statvfs disk;

    if (fd >= 0 && fstatvfs(fd, &disk) == 0 && disk.f_bavail * disk.f_frsize > 2 * (uint64_t)BALLAST_SIZE)
        fallocate(fd, 0, 0, BALLAST_SIZE);
}

static void now_ms(sqlite3_context *context, int count, sqlite3_value **arguments)
{
    (void)count;
    (void)arguments;
    sqlite3_result_int64(context, clock_wall());
}

Database *sqlite_open(const char *path, Error *err)
{
    static const SqlDriver driver = {close_file, run, run_script, begin, commit, rollback, make_durable, reserve_room};
    Sqlite *database = allocate(sizeof *database);
    AUTO(database_close) Database *base = &database->base;

    base->driver = &driver;
    database->ballast = text_printf("%s-ballast", path);
    database->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    if (sqlite3_open_v2(path, &database->handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
                        relative_vfs()) != SQLITE_OK ||
        sqlite3_create_function(database->handle, "now_ms", 0, SQLITE_UTF8, NULL, now_ms, NULL, NULL) != SQLITE_OK) {
        database_failed(database, err);
        return NULL;
    }
    sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT);
    if (run_script(base,
                   "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;"
                   "PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY",
                   err) < 0)
        return NULL;
    return TAKE(base);
}
