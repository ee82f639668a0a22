/*
 * A file system that exists only in memory, where an image is put together. A path in it can lead nowhere else,
 * whatever its links say, and owners, modes, attributes and device numbers are plain data that need no privilege.
 */
#pragma once

#include <sys/stat.h>

#include "image/content.h"

enum {
    TREE_NAME_MAX = 255,
    TREE_PATH_MAX = 4095,
    TREE_DEPTH_MAX = 1024,
};

typedef struct Inode Inode;

typedef struct {
    Inode *inode;
    uint32_t layer; /* the last that wrote it, or something below it */
    char name[];
} Entry;

typedef struct Attribute {
    struct Attribute *next;
    char *name;
    size_t size;
    char value[];
} Attribute;

struct Inode {
    Inode *older; /* the tree owns every inode that it ever had, in this list */
    mode_t mode;
    uid_t uid;
    gid_t gid;
    struct timespec modified;
    dev_t device;
    Attribute *attributes;
    char *target;    /* of a symbolic link */
    Content content; /* of a regular file */

    Inode *parent;   /* these four of a directory */
    Entry **entries; /* by name */
    size_t entry_count;
    uint32_t depth;

    uint32_t number, links; /* for whoever writes it out */
};

typedef struct {
    Inode *root, *newest;
    uint32_t layer;
    uint64_t entries_made, entries_max;
} Tree;

#define AUTO_TREE __attribute__((cleanup(tree_close)))

void tree_open(Tree *tree, uint64_t entries_max);
/* Does nothing to a zeroed tree. */
void tree_close(Tree *tree);

/* Owned by root, and with no name yet. */
Inode *tree_new_inode(Tree *tree, mode_t mode);
void inode_add_attribute(Inode *inode, const char *name, Bytes value);
void inode_clear_attributes(Inode *inode);

/* Null if the directory has no such name. */
Inode *tree_child(const Inode *directory, const char *name);
/* Gives the inode that name, in place of whatever had it. */
int tree_link(Tree *tree, Inode *directory, const char *name, Inode *inode, Error *err);

/* These follow symbolic links as a process would whose root is the tree's. The second makes what is missing. */
Inode *tree_find(Tree *tree, const char *path, Error *err);
Inode *tree_make_directory(Tree *tree, const char *path, Error *err);

/* Removes what layers before this one left under that name, or with a null name under all of the directory's. */
void tree_hide(Tree *tree, Inode *directory, const char *name);
