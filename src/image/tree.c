#include "image/tree.h"

#include <inttypes.h>

#include "base/text.h"

enum {
    LINKS_FOLLOWED_MAX = 40,
};

Inode *tree_new_inode(Tree *tree, mode_t mode)
{
    Inode *inode = allocate(sizeof *inode);

    *inode = (Inode){.older = tree->newest, .mode = mode};
    return tree->newest = inode;
}

void tree_open(Tree *tree, uint64_t entries_max)
{
    *tree = (Tree){.entries_max = entries_max};
    tree->root = tree_new_inode(tree, S_IFDIR | 0755);
    tree->root->parent = tree->root;
}

void inode_add_attribute(Inode *inode, const char *name, Bytes value)
{
    Attribute *attribute = allocate(sizeof *attribute + value.size);

    *attribute = (Attribute){inode->attributes, text_duplicate(name), value.size};
    if (value.size > 0)
        memcpy(attribute->value, value.data, value.size);
    inode->attributes = attribute;
}

void inode_clear_attributes(Inode *inode)
{
    for (Attribute *attribute; (attribute = inode->attributes); free(attribute)) {
        inode->attributes = attribute->next;
        free(attribute->name);
    }
}

void tree_close(Tree *tree)
{
    for (Inode *inode; (inode = tree->newest); free(inode)) {
        tree->newest = inode->older;
        for (size_t i = 0; i < inode->entry_count; i++)
            free(inode->entries[i]);
        free(inode->entries);
        free(inode->target);
        content_free(&inode->content);
        inode_clear_attributes(inode);
    }
}

/* Gives its entry or null, and in either case its place. */
static Entry *search(const Inode *directory, const char *name, size_t *place)
{
    size_t low = 0, high = directory->entry_count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (strcmp(directory->entries[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *place = low;
    return low < directory->entry_count && strcmp(directory->entries[low]->name, name) == 0 ? directory->entries[low]
                                                                                            : NULL;
}

Inode *tree_child(const Inode *directory, const char *name)
{
    const Entry *entry = search(directory, name, &(size_t){0});

    return entry ? entry->inode : NULL;
}

static Entry *insert(Inode *directory, const char *name, size_t place)
{
    size_t count = directory->entry_count++, size = strlen(name) + 1;
    Entry *entry = allocate(sizeof *entry + size);

    memcpy(entry->name, name, size);
    /* The array doubles whenever the count is a power of two. */
    if ((count & (count - 1)) == 0)
        directory->entries = reallocate(directory->entries, MAX(2 * count, 1), sizeof(Entry *));
    memmove(directory->entries + place + 1, directory->entries + place, (count - place) * sizeof(Entry *));
    return directory->entries[place] = entry;
}

int tree_link(Tree *tree, Inode *directory, const char *name, Inode *inode, Error *err)
{
    size_t place;
    Entry *entry = search(directory, name, &place);

    if (strlen(name) > TREE_NAME_MAX)
        return error_set(err, ERROR_INVALID, "a name is longer than %d bytes", TREE_NAME_MAX);
    if (++tree->entries_made > tree->entries_max)
        return error_set(err, ERROR_TOO_LARGE, "the image has more than %" PRIu64 " entries", tree->entries_max);
    if (S_ISDIR(inode->mode)) {
        if (directory->depth >= TREE_DEPTH_MAX)
            return error_set(err, ERROR_TOO_LARGE, "directories are nested more than %d deep", TREE_DEPTH_MAX);
        inode->parent = directory;
        inode->depth = directory->depth + 1;
    }
    entry = entry ? entry : insert(directory, name, place);
    entry->inode = inode;
    entry->layer = tree->layer;
    return 0;
}

static Inode *step(Tree *tree, Inode *directory, const char *name, bool makes, Error *err)
{
    if (text_equal(name, ".") || text_equal(name, ".."))
        return name[1] ? directory->parent : directory;

    Entry *entry = search(directory, name, &(size_t){0});

    if (entry && makes && S_ISDIR(entry->inode->mode))
        entry->layer = tree->layer;
    if (entry)
        return entry->inode;
    if (!makes) {
        error_set(err, ERROR_NOT_FOUND, "there is no \"%.255s\"", name);
        return NULL;
    }

    Inode *made = tree_new_inode(tree, S_IFDIR | 0755);

    return tree_link(tree, directory, name, made, err) < 0 ? NULL : made;
}

static Inode *walk(Tree *tree, const char *path, bool makes, Error *err)
{
    AUTO(free) char *text = text_duplicate(path);
    Inode *here = tree->root;
    int followed = 0;

    for (char *rest = text, *name; (name = strsep(&rest, "/"));) {
        Inode *next = *name ? step(tree, here, name, makes, err) : here;

        if (!next)
            return NULL;
        if (S_ISLNK(next->mode)) {
            char *expanded = text_printf("%s%s%s", next->target, rest ? "/" : "", rest ? rest : "");

            free(text);
            rest = text = expanded;
            here = *rest == '/' ? tree->root : here;
            if (++followed <= LINKS_FOLLOWED_MAX)
                continue;
            error_set(err, ERROR_INVALID, "symbolic links lead in a circle");
            return NULL;
        }
        if (!S_ISDIR(next->mode) && (rest || makes)) {
            error_set(err, ERROR_INVALID, "\"%s\" is not a directory", name);
            return NULL;
        }
        here = next;
    }
    return here;
}

Inode *tree_find(Tree *tree, const char *path, Error *err)
{
    return walk(tree, path, false, err);
}

Inode *tree_make_directory(Tree *tree, const char *path, Error *err)
{
    return walk(tree, path, true, err);
}

/* A whiteout may come after this layer's own entries, which it must leave alone. TREE_DEPTH_MAX bounds the recursion.
 */
static void hide_range(const Tree *tree, Inode *directory, size_t first, size_t end) // NOLINT(misc-no-recursion)
{
    size_t kept = first;

    if (first == end)
        return;
    for (size_t i = first; i < end; i++) {
        Entry *entry = directory->entries[i];

        if (entry->layer != tree->layer) {
            free(entry);
            continue;
        }
        hide_range(tree, entry->inode, 0, entry->inode->entry_count);
        directory->entries[kept++] = entry;
    }
    memmove(directory->entries + kept, directory->entries + end, (directory->entry_count - end) * sizeof(Entry *));
    directory->entry_count -= end - kept;
}

void tree_hide(Tree *tree, Inode *directory, const char *name)
{
    size_t place;

    if (!name)
        hide_range(tree, directory, 0, directory->entry_count);
    else if (search(directory, name, &place))
        hide_range(tree, directory, place, place + 1);
}
