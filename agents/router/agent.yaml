name: router
version: 1.0.0
description: Sends a message to the right agent, and says why.
exports:
  - name: route
    handler: par_router.main:route
  - name: explain
    handler: par_router.main:explain
calls: ["*"]  # a caller can reach only the routes below, and those the operator adds
model: gateway
resources: {memory: 256MB}
timeout: 10m

settings:
  default: chat
  use_model: true
  routes:
    chat:
      agent: chat
      export: chat
      description: Conversation, questions, explanations, prose, and anything no other route fits.
      input:
        message: $message
        conversation_id: $conversation_id
        conversation_history: $conversation_history
    coder:
      agent: coder
      export: generate
      description: The user wants Python code written, fixed, refactored or given tests.
      tools: [execute_goal]
      input:
        goal_text: implement_feature
        context: {requirements: $message, constraints: [no network, pure stdlib]}
        files: $files
      rules:  # 2 points choose a route; 1 point leaves it to the model
        asks for code:
          points: 2
          patterns:
            - "@write|@change|@want ... @code"
            - "@write ... @computing"
            - "@write|@want ... @maybe_code ... @computing"
            - "@change ... @computing|@maybe_code ... @computing|@maybe_code"
            - "@write|@want a|an|some|me python"
            - "@write|@change ... in|to|into|using|with python"
            - "python @maybe_code|@code|code that|which|to|for"
            - "@write|@want ... python code"
            - "write|@want a|an|me ... script|program that|which|to"
            - "@write ... class that|which|with|representing"
            - "write|generate|@want code|tests to|that|which|for"
            - "@change this|my|the code"
            - "^|@polite implement|refactor|debug"
            - "^|@polite code|program a|an|me|up|the"
            - "^ a|an function that|which|to"
            - "^ regex|pytest|unit ... for"
            - "@write|@change ... ```"
            - "def ... return"
        may ask for code:
          points: 1
          patterns:
            - "^|@polite @write|@change|automate|given|solve"
            - "@write|@change|@want ... @maybe_code|code"
            - "@code|script|python|py|traceback|refactor|debug|pseudocode|```"
            - "@computing ... @computing"
        asks for an explanation:
          points: -1
          patterns:
            - "^ explain|describe|why|when|who|which|should|is|are|does"
            - "^ what is|are|does|s|makes"
            - "difference between"
        names something else:
          points: -2
          patterns:
            - "@write|@change @article @prose"
            - "code of conduct|ethics"
        may mean something else:
          points: -1
          patterns:
            - "function|functions of"
            - "implement ... policy|plan|strategy|ban|law"
            - "in|a|an|some @other_language"

  words:
    polite: [please, can you, could you, would you, help me]
    write: [write, create, make, build, generate, implement, develop, code up, put together,
            whip up, add, draft, give me, show me]
    change: [fix, debug, refactor, rewrite, optimize, optimise, patch, port, convert, simplify,
             clean up, speed up, modify, extend, update, split, translate, turn]
    want: [need, want, would like, d like, looking for, i get]
    article: [a, an, the, my, this, me a, me an, a short, me a short]
    code: [function, functions, func, unit test, unit tests, pytest, test cases, regex,
           regular expression, dataclass, context manager, parser, cli, command line, algorithm,
           type hints, docstrings, snippet, iterator, list comprehension, enum, argparse,
           error handling, solver, validator, formatter, encoder, decoder, tokenizer, simulator]
    maybe_code: [class, script, program, module, method, tests, generator, decorator, tool, library,
                 helper, utility, bug, error, loop, app, one liner]
    computing: [string, strings, int, ints, integer, integers, dict, dicts, array, json, csv, xml,
                files, directory, returns, yields, parses, retries, cache, queue, stack, heap,
                linked list, binary tree, trie, hash, thread, quicksort, mergesort, binary search,
                fibonacci, factorial, primes, matrix, recursion, recursive, api, checksum, cipher]
    prose: [poem, story, essay, email, letter, cover letter, haiku, song, joke, blog post, article,
            speech, summary, plan, study plan, limerick, message, paragraph, sentence, recipe,
            description, job ad, roadmap, itinerary, review]
    other_language: [javascript, typescript, java, rust, golang, ruby, php, kotlin, swift, bash,
                     powershell, sql, c++, "c#"]
