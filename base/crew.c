#include "base/crew.h"

#include "base/size.h"

#include <sched.h>

unsigned crew_core_count(void)
{
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (unsigned)CPU_COUNT(&cpus) : 1;
}

static void *take_parts(void *pointer)
{
    struct crew *crew = pointer;
    for (size_t part; (part = crew->next_part++) < crew->part_count;)
        crew->work(crew, part);
    return NULL;
}

void crew_start(struct crew *crew, unsigned thread_count)
{
    size_t wanted = MIN(MIN(thread_count, CREW_MAX_THREADS), crew->part_count);
    crew->next_part = 0;
    crew->thread_count = 0;
    while (crew->thread_count < wanted &&
           pthread_create(&crew->threads[crew->thread_count], NULL, take_parts, crew) == 0)
        crew->thread_count++;
}

void crew_wait(struct crew *crew)
{
    take_parts(crew);
    while (crew->thread_count > 0)
        pthread_join(crew->threads[--crew->thread_count], NULL);
}
